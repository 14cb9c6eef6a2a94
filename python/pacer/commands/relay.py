"""pacer relay"""

import argparse
from pathlib import Path

from ..base.errors import EXIT_DONE
from ..base.log import show_times
from ..base.units import argument
from ..config.keys import Identity
from ..config.roster import parse_expiry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def add(name: str, text: str, file: str = "", signs: bool = False) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=text, description=text)
        if file:
            action.add_argument("file", type=Path, metavar="FILE", help=file)
        if signs:
            about = "the signer's, from `pacer genkey --identity`"
            action.add_argument("--identity", type=Path, required=True, metavar="FILE", help=about)
        return action

    add("connect", "offer a SOCKS5 and HTTP CONNECT proxy through relays", "the client's TOML file")
    add("serve", "run a relay", "the relay's TOML file")
    add("describe", "check a relay's file, and print its entry for the directory", "the relay's")
    add("signer", "print the public key that a signer's directories are checked with", signs=True)
    publish = add("publish", "make a signed directory from relays' entries", signs=True)
    publish.add_argument(
        "entries", type=Path, nargs="+", metavar="ENTRY", help="from `describe`, or a directory"
    )
    publish.add_argument("-o", "--out", type=Path, required=True, metavar="FILE", help="to write")
    publish.add_argument(
        "--expires",
        type=argument(parse_expiry),
        default="7d",
        metavar="WHEN",
        help="a date, or a time from now (default: 7d)",
    )
    add("sign", "add a signature to a directory", "the directory", signs=True)
    add("show", "print a directory's relays, and who has signed it", "the directory")
    parser.epilog = (
        "`pacer status` shows a running relay or client, and `pacer reload` rereads its files."
    )


def run(args: argparse.Namespace) -> int:
    from ..relay import client, config, directory, publishing, server

    if args.action == "connect":
        settings = config.load_client(args.file)
        show_times()
        client.Client(settings).run("relay connect")
    elif args.action == "serve":
        relay = config.load_relay(args.file)
        show_times()
        server.Server(relay).run("relay serve")
    elif args.action == "describe":
        print(directory.describe([config.load_relay(args.file).me]), end="")
    elif args.action == "signer":
        print(directory.signer_of(Identity.load(args.identity)))
    else:
        if args.action == "publish":
            publishing.publish(args.entries, args.out, Identity.load(args.identity), args.expires)
        elif args.action == "sign":
            publishing.add_signature(args.file, Identity.load(args.identity))
        print(*publishing.summary(args.out if args.action == "publish" else args.file), sep="\n")
    return EXIT_DONE
