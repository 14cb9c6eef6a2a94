"""A private PostgreSQL server, on a Unix socket only."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import PacerError
from .checkout import Unavailable


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the URL of an empty database."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        raise Unavailable("this needs PostgreSQL; install postgresql")
    programs = found[-1].parent
    user = None if os.geteuid() else "nobody"  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="pacer-pg-") as folder:
        if user:
            shutil.chown(folder, user)
        make = [f"{programs}/initdb", "--no-sync", "-A", "trust", "-U", "pacer", "-E", "UTF8", "db"]
        subprocess.run(make, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        run = [f"{programs}/postgres", "-D", "db", "-k", folder, "-h", ""]
        with subprocess.Popen(run, user=user, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + 60
                while subprocess.call([f"{programs}/pg_isready", "-qh", folder, "-U", "pacer"]):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise PacerError("PostgreSQL has not started")
                    time.sleep(0.05)
                yield f"postgresql://pacer@/postgres?host={folder}"
            finally:
                server.send_signal(signal.SIGINT)
