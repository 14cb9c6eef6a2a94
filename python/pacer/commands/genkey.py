"""pacer genkey"""

import argparse
import os
import stat
import sys
from contextlib import suppress

from ..base.errors import EXIT_DONE
from ..config import keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: pacer genkey > client.key. A file that it writes to is made private."


def run(args: argparse.Namespace) -> int:
    # The shell made the file, and with the usual umask all users could read it.
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)
    sys.stdout.write(keys.generate())
    return EXIT_DONE
