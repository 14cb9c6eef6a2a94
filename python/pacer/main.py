"""The `pacer` command: finds the module of a subcommand and runs it."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from .base.errors import EXIT_FAILED, PacerError

# Name and summary. Only the module of the command that runs is imported.
COMMANDS = {
    # Tunnels
    "demo": "fetch real files directly and through a tunnel, and draw both",
    "genkey": "print a new key for one client",
    "serve": "accept tunnels, and pass their flows to a server",
    "connect": "open a tunnel, and pass local connections through it",
    "up": "run the peers, listeners and backends of a configuration file",
    "status": "show running tunnels, their cost and their departures",
    "reload": "make running tunnels read their schedules and keys again",
    "invite": "make a new client's key and configuration",
    "calibrate": "measure the guard and the batch that this machine can keep under load",
    "doctor": "check this machine and a path, and say what to change",
    # Schedules
    "cluster": "put documents or videos into the classes that pad least",
    "profile": "fit schedules to event logs",
    "check": "fail if content no longer hides in its classes",
    # Attacks
    "audit": "test whether labelled traces give away their labels",
    "record": "fetch a list of URLs many times, and save labelled captures",
    "verify": "record through a running tunnel, audit it, and check its counters",
    "simulate": "apply defences to traces, and table their cost and what they hide",
    "convert": "write a set of traces in another format",
}  # type: dict[str, str]


def build_parser(load: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser, with the arguments of the commands named in `load`."""
    parser = argparse.ArgumentParser(
        prog="pacer", description="Make the shape of traffic independent of its secrets."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in load:
            module = importlib.import_module(f".commands.{name}", __package__)
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = build_parser(words[:1]).parse_args(words)
        return int(args.run(args))
    except ModuleNotFoundError as error:
        # Debian's package only recommends what tunnels don't need.
        name = str(error.name).partition(".")[0]
        print(
            f"pacer: this needs the Python module {name}; install python3-{name}", file=sys.stderr
        )
        return EXIT_FAILED
    except PacerError as error:
        print(f"pacer: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_FAILED
