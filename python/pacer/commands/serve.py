"""pacer serve"""

import argparse
import re
from pathlib import Path

from .. import abi
from ..base.address import Address, parse_local, parse_published, parse_remote
from ..base.errors import InputError
from ..base.units import argument, parse_rate
from ..config import Client, Config, Key, Service, keys, schedule, settings, shape, visits
from ..config.identities import Group, Host, Mix
from ..config.settings import Admission, Engine, Handshake
from ..runtime import supervisor


def _parse_publication(text: str) -> tuple[str, Address | None]:
    name, equals, address = text.partition("=")
    return parse_published(name), parse_remote(address) if equals else None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=argument(parse_local),
        action="append",
        required=True,
        metavar="ADDRESS",
        help="the UDP address for tunnels, as in 0.0.0.0:4500. May be repeated",
    )
    parser.add_argument(
        "--listen-tcp",
        type=argument(parse_local),
        action="append",
        default=[],
        metavar="ADDRESS",
        help="take cells by TCP too, as in 0.0.0.0:443, where UDP is blocked. May be repeated",
    )
    parser.add_argument(
        "--to",
        type=argument(parse_remote),
        required=True,
        metavar="ADDRESS",
        help="the TCP server that flows go to",
    )
    parser.add_argument(
        "--udp", action="store_true", help="--to is a UDP server, such as DNS; needs --cover"
    )
    parser.add_argument(
        "--identity",
        type=Path,
        metavar="FILE",
        help="this server's, from `pacer genkey --identity`",
    )
    parser.add_argument(
        "--allow",
        type=Path,
        action="append",
        default=[],
        metavar="FILE_OR_FOLDER",
        help="clients' public keys: a list, or a folder with a NAME.pub for each. May be repeated",
    )
    parser.add_argument(
        "--allow-anyone", action="store_true", help="serve all who know this server's public key"
    )
    parser.add_argument(
        "--key",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a client's shared key, or a folder with a NAME.key for each. May be repeated",
    )
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="append events for `pacer profile`"
    )
    parser.add_argument(
        "--publish",
        type=argument(_parse_publication),
        action="append",
        default=[],
        metavar="NAME[:PORT][=ADDRESS]",
        help="let clients' proxies reach --to, or ADDRESS, by this name. May be repeated",
    )
    parser.add_argument(
        "--proxy-protocol",
        action="store_true",
        help="begin each connection with a PROXY v2 header that names the client",
    )
    parser.add_argument(
        "--hide-clients",
        action="store_true",
        help="connect to the server from one address, and not from one for each client",
    )
    parser.add_argument(
        "--timeout",
        type=argument(settings.parse_timeout),
        metavar="TIME",
        help=settings.TIMEOUT_HELP,
    )

    group = parser.add_argument_group("shape")
    one = group.add_mutually_exclusive_group(required=True)
    one.add_argument("--schedules", type=Path, metavar="FILE", help="exchanges, by this schedule")
    one.add_argument("--visits", type=Path, metavar="FILE", help="page loads, in these classes")
    one.add_argument("--learn", action="store_true", help="hide nothing, to record an event log")
    rate = argument(parse_rate)
    one.add_argument("--cover", type=rate, metavar="RATE", help="a constant rate, as in 20mbit")
    group.add_argument(
        "--cover-up", type=rate, metavar="RATE", help="from each client (default: as --cover)"
    )
    group.add_argument(
        "--burst",
        type=argument(shape.parse_burst),
        metavar="TIME",
        help="send cover only when there is traffic, in steps of this length",
    )
    group.add_argument(
        "--anchored",
        type=rate,
        metavar="RATE",
        help="be a backend: besides the cover, run a front end's rounds at this rate",
    )
    settings.add_flags(parser, Handshake, "handshake, with --identity")
    settings.add_flags(parser, Admission, "caps, with --identity")
    settings.add_flags(parser, Engine, "engine")


def _shape(args: argparse.Namespace) -> shape.Shape:
    if args.cover:
        up = args.cover_up or args.cover
        return shape.Cover(args.cover, up, args.burst or 0, args.anchored or 0)
    if args.cover_up or args.burst or args.anchored:
        raise InputError("--cover-up, --burst and --anchored belong with --cover; remove them")
    if args.visits:
        return shape.PageLoads(visits.load(args.visits))
    if args.learn:
        return shape.learning(args.cell or abi.CELL_STOCK)
    return shape.Exchanges(schedule.load(args.schedules))


def _services(args: argparse.Namespace) -> dict[int, Service]:
    names: dict[Address, list[str]] = {args.to: []}
    for name, address in args.publish:
        names.setdefault(address or args.to, []).append(name)
    return {
        number: Service(to, tuple(published), args.proxy_protocol, args.hide_clients, args.udp)
        for number, (to, published) in enumerate(names.items())
    }


def _key_files(paths: list[Path]) -> dict[str, Path]:
    """By the client's name, which comes from the file's."""
    files: dict[str, Path] = {}
    for given in paths:
        for path in sorted(given.glob("*.key")) if given.is_dir() else [given]:
            name = stem = re.sub(r"[^A-Za-z0-9_.@-]", "_", path.stem)[:56]
            for number in range(2, len(files) + 3):
                if name not in files:
                    break
                name = f"{stem}-{number}"
            files[name] = path
    return files


def _host(args: argparse.Namespace, shape_name: str, services: tuple[int, ...]) -> Host | None:
    if not args.identity:
        settings.refuse_flags(args, "--identity", "allow", "allow_anyone", Handshake, Admission)
        if not args.key:
            raise InputError("serve needs keys; add --identity and --allow, or a shared --key")
        return None
    lists = {"listed": tuple(args.allow)} if args.allow else {}
    lists |= {"anyone": ()} if args.allow_anyone else {}
    if not lists:
        raise InputError("--identity alone lets nobody in; add --allow, or --allow-anyone")
    return Host(
        keys.Identity.load(args.identity),
        tuple(
            Group(name, each, shape_name, services, args.timeout) for name, each in lists.items()
        ),
        Mix.load(settings.from_flags(args, Handshake)),
        settings.from_flags(args, Admission),
    )


def configure(args: argparse.Namespace) -> Config:
    name, services = str(args.schedules or args.visits or "the server"), _services(args)
    files = _key_files(args.key)
    gone = {path: None for path in files.values() if keys.is_gone(path)}
    return Config(
        "serve",
        settings.from_flags(args, Engine),
        tuple(args.listen),
        args.log,
        {name: _shape(args)},
        services,
        tuple(
            Client(client, Key.load(path), name, tuple(services), timeout=args.timeout)
            for client, path in files.items()
            if path not in gone
        ),
        revoked=tuple(gone),
        host=_host(args, name, tuple(services)),
        listen_tcp=tuple(args.listen_tcp),
    ).checked()


def run(args: argparse.Namespace) -> int:
    return supervisor.run("serve", lambda: configure(args))
