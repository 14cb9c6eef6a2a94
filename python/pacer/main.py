"""The `pacer` command: finds the module of a subcommand and runs it."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from .base import __version__
from .base.errors import EXIT_FAILED, PacerError

# These commands and their demos need the extra of the same name in pyproject.toml.
EXTRAS = ("keys", "pseudonyms", "border", "relay")
# Name and summary. The module commands/NAME.py has add_arguments(parser) and run(args), and is
# imported only if it runs. What needs an extra is imported inside run(), so that --help works.
COMMANDS = {
    # Tunnels
    "demo": "fetch real files directly and through a tunnel, and draw both",
    "genkey": "print a new identity, or a key to share",
    "pubkey": "print the public key of an identity",
    "serve": "accept tunnels, and pass their flows to a server",
    "connect": "open a tunnel, and pass local connections through it",
    "up": "run the peers, listeners and backends of a configuration file",
    "status": "show running tunnels, their cost and their departures",
    "reload": "make running tunnels read their schedules and keys again",
    "invite": "make new clients' keys and configurations",
    "clients": "list a server's clients",
    "revoke": "take away clients' access, and end their tunnels",
    "calibrate": "measure the guard and the batch that this machine can keep under load",
    "doctor": "check this machine and a path, and say what to change",
    # Schedules
    "cluster": "put documents, videos or page loads into the classes that pad least",
    "profile": "fit schedules to event logs",
    "tune": "load a site, fit its schedule, and try that under rising load",
    "check": "fail if content no longer hides in its classes",
    # Attacks
    "audit": "test whether labelled traces give away their labels",
    "record": "fetch a list of URLs many times, and save labelled captures",
    "verify": "record through a running tunnel, audit it, and check its counters",
    "qualify": "measure a host's rate and masking from another machine, and give a verdict",
    "simulate": "apply defences to traces, and table their cost and what they hide",
    "convert": "write a set of traces in another format",
    "pseudonyms": "hide which tenant is visited, behind a personal name for each visitor",
    "keys": "lease private keys to attested hosts, and revoke them",
    "border": "give each UDP packet that leaves a network a new, unlinkable source",
    "relay": "hide who talks to whom: run a relay, a client of relays, or their directory",
}  # type: dict[str, str]


def build_parser(load: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser, with the arguments of the commands named in `load`."""
    parser = argparse.ArgumentParser(
        prog="pacer", description="Make the shape of traffic independent of its secrets."
    )
    parser.add_argument("--version", action="version", version=f"pacer {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in load:
            module = importlib.import_module(f".commands.{name}", __package__)
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _missing(module: str, words: Sequence[str]) -> str:
    """Debian's package only recommends what tunnels don't need, and pip's has extras."""
    name = module.partition(".")[0]
    debian = "install python3-" + {"dns": "dnspython"}.get(name, name.lower().replace("_", "-"))
    extra = next((word for word in words[:2] if word in EXTRAS), None)
    pip = f"pip install 'pacer-shaper{f'[{extra}]' if extra else ''}'"
    return f"this needs the Python module {name}; run {pip}, or with Debian's packages, {debian}"


def _settle_output() -> None:
    """If the output is what failed, Python would complain again when it flushes on the way out."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = build_parser(words[:1]).parse_args(words)
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except ModuleNotFoundError as error:
        print(f"pacer: {_missing(str(error.name), words)}", file=sys.stderr)
        return EXIT_FAILED
    except PacerError as error:
        print(f"pacer: {error}", file=sys.stderr)
        return error.status
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # as after `| head`
            where = f"{error.filename}: " if error.filename else ""
            print(f"pacer: {where}{error.strerror or error}", file=sys.stderr)
        _settle_output()
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_FAILED
