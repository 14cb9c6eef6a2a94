"""pacer connect"""

import argparse
from pathlib import Path

from ..base.address import parse_local, parse_peer
from ..base.errors import InputError
from ..base.units import argument
from ..config import Config, Key, Server, settings
from ..config.identities import Credentials
from ..config.settings import Engine, Handshake, Terms
from ..runtime import supervisor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peer",
        type=argument(parse_peer),
        required=True,
        metavar="ADDRESS",
        help="the server's UDP address. The tunnel takes its shape from the server",
    )
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--server-key", type=Path, metavar="FILE", help="the server's public key")
    kind.add_argument("--key", type=Path, metavar="FILE", help="a key that the server shares")
    parser.add_argument(
        "--identity",
        type=Path,
        metavar="FILE",
        help="this client's, with --server-key (default: none, for a server that allows anyone)",
    )
    parser.add_argument(
        "--local",
        type=argument(parse_local),
        metavar="ADDRESS",
        help="TCP connections to this address go through the tunnel",
    )
    parser.add_argument(
        "--local-udp",
        type=argument(parse_local),
        metavar="ADDRESS",
        help="datagrams to this address go through the tunnel, to a `pacer serve --udp`",
    )
    parser.add_argument(
        "--proxy",
        type=argument(parse_local),
        metavar="ADDRESS",
        help="an HTTP CONNECT and SOCKS5 proxy to the names that the server publishes",
    )
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="append events for `pacer profile`"
    )
    settings.add_flags(parser, Terms, "tunnel")
    settings.add_flags(parser, Handshake, "handshake, with --server-key")
    settings.add_flags(parser, Engine, "engine")


def _key(args: argparse.Namespace) -> Key | Credentials:
    if args.key:
        settings.refuse_flags(args, "--server-key", "identity", "renew", Handshake)
        return Key.load(args.key)
    return Credentials.load(args.server_key, args.identity, settings.from_flags(args, Handshake))


def configure(args: argparse.Namespace) -> Config:
    if not (args.local or args.local_udp or args.proxy):
        raise InputError("connect needs a listener; add --local 127.0.0.1:9000, or --proxy")
    local = {0: args.local} if args.local else {}
    local_udp = {0: args.local_udp} if args.local_udp else {}
    terms = settings.from_flags(args, Terms)
    peer, host = args.peer
    server = Server(host or str(peer), _key(args), peer, local, args.proxy, terms, host, local_udp)
    engine = settings.from_flags(args, Engine)
    return Config("connect", engine, log=args.log, servers=(server,)).checked()


def run(args: argparse.Namespace) -> int:
    return supervisor.run("connect", lambda: configure(args))
