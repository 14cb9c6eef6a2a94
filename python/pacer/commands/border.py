"""pacer border"""

import argparse
from contextlib import suppress
from pathlib import Path

from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..base.log import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, text in (
        ("check", "name each mistake in a configuration, and what this machine lacks"),
        ("run", "attach the programs, and keep their keys and servers current"),
    ):
        action = actions.add_parser(name, help=text, description=text)
        action.add_argument("config", type=Path, metavar="FILE", help="the border's TOML file")
    text = "remove a stopped border's programs, so that packets leave with their real addresses"
    actions.add_parser("detach", help=text, description=text)
    parser.epilog = "`pacer status` shows a running border, and `pacer reload` rereads its file."


def run(args: argparse.Namespace) -> int:
    from ..border import controller, host

    if args.action == "check":
        lines, problems = controller.check(args.config)
        print(*lines, *(f"problem: {problem}" for problem in problems), sep="\n")
        return EXIT_FAILED if problems else EXIT_DONE
    if args.action == "detach":
        with host.exclusively():
            freed = host.detach()
        print(f"Detached from {', '.join(freed)}." if freed else "No border is attached here.")
        return EXIT_DONE
    with suppress(KeyboardInterrupt):
        controller.run(args.config)
    say("stopped; protected packets are dropped until it runs again, or `pacer border detach`")
    return EXIT_DONE
