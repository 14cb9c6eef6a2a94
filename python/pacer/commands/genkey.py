"""pacer genkey"""

import argparse
import os
import stat
import sys
from contextlib import suppress

from ..base.errors import EXIT_DONE
from ..config import keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--identity",
        action="store_true",
        help="a private key, for a server or a person (default: a key for both ends to share)",
    )
    parser.epilog = (
        "Example: pacer genkey --identity > me.key. A file that it writes to is made private."
    )


def run(args: argparse.Namespace) -> int:
    # The shell made the file, and with the usual umask all users could read it.
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)
    sys.stdout.write(keys.generate(keys.PRIVATE if args.identity else keys.SHARED))
    return EXIT_DONE
