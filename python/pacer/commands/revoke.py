"""pacer revoke"""

import argparse

from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..base.log import say
from ..runtime import users


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME")
    users.add_flags(parser)
    parser.epilog = "A running server sees the change by itself, within a second."


def run(args: argparse.Namespace) -> int:
    found = users.Users(args.config, args.allow)
    for member in found.revoke(args.names):
        print(f"Revoked {member.name}, in {member.path}.", flush=True)
    found.ask_servers()
    if found.anyone:
        say("warning: the server allows anyone, so they can come back without a name")
    wanted = {name.lower() for name in args.names}
    sharing = sorted(name for name in found.shared if name.lower() in wanted)
    for name in sharing:
        say(f"{name} still has a shared key; remove its file, and run `pacer reload`")
    return EXIT_FAILED if sharing else EXIT_DONE
