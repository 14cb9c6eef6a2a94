"""The last release, as a peer."""

import subprocess
from functools import cache

from .checkout import REPOSITORY, Unavailable

_NO_HISTORY = 3


@cache
def release_prefix() -> list[str]:
    """Put before a `pacer` command, it runs the release in place of this checkout.

    Give it `--priority 0`, as the lab does: by itself it asks for real time, with no watchdog.
    """
    built = subprocess.run(
        [REPOSITORY / "scripts/build-release"], stdout=subprocess.PIPE, text=True
    )
    if built.returncode == _NO_HISTORY:
        raise Unavailable("this checkout's history lacks the release")
    built.check_returncode()
    return ["env", f"PYTHONPATH={built.stdout.strip()}"]
