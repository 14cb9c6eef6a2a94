"""pacer pubkey"""

import argparse
import sys
from pathlib import Path

from ..base import textfile
from ..base.errors import EXIT_DONE, InputError
from ..config import keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "identity", type=Path, nargs="?", metavar="FILE", help="(default: standard input)"
    )
    parser.epilog = "Example: pacer pubkey < me.key > me.pub"


def run(args: argparse.Namespace) -> int:
    if args.identity:
        identity = keys.Identity.load(args.identity)
    elif sys.stdin.isatty():
        raise InputError("pubkey reads an identity; run `pacer pubkey < me.key > me.pub`")
    else:
        text = textfile.decode(sys.stdin.buffer.read(keys.MAX_BYTES))
        identity = keys.Identity(None, keys.parse(text, "standard input", keys.PRIVATE))
    print(keys.text_of(identity.public, keys.PUBLIC))
    return EXIT_DONE
