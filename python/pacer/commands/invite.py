"""pacer invite"""

import argparse
import shlex
from collections import Counter
from pathlib import Path

from .. import abi, config
from ..base import address
from ..base.errors import EXIT_DONE, InputError
from ..base.units import argument, whole
from ..config import Config, invitations, keys, links, roster, settings
from ..config.identities import Host, Mix
from ..config.invitations import Invitations
from ..config.schedule import parse_cell
from ..config.settings import Handshake
from ..runtime.users import STOCK_CONFIG

# Names of version 0.1.0.
STOCK_PORT, LOCAL_PORT, PROXY = invitations.STOCK_PORT, invitations.LOCAL_PORT, invitations.PROXY


def _parse_peer(text: str) -> tuple[str, int]:
    """It is the client that resolves it. Port 0 stands for the server's."""
    return address.split(address.parse_name(address.join(*address.split(text, 0))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=argument(roster.parse_name), nargs="*", metavar="NAME")
    parser.add_argument("--names", type=Path, metavar="FILE", help="more names, one a line")
    parser.add_argument(
        "--anyone",
        action="store_true",
        help="name nobody, and print one link to publish, for a server that allows anyone",
    )
    parser.add_argument(
        "--expires",
        type=argument(roster.parse_expiry),
        metavar="WHEN",
        help="a date, as in 2027-01-31, or a time from now, as in 30d (default: never)",
    )
    parser.add_argument(
        "--peer",
        type=argument(_parse_peer),
        metavar="HOST[:PORT]",
        help="where clients find the server (default: its address or name, and its port)",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="add them to this server's configuration (default: pacer.toml, if it is here)",
    )
    where.add_argument(
        "--allow",
        type=Path,
        metavar="FILE_OR_FOLDER",
        help="add them to this, for `pacer serve --allow`",
    )
    where.add_argument(
        "--keys", type=Path, metavar="DIR", help="add shared keys here, for `pacer serve --key DIR`"
    )
    parser.add_argument(
        "--server-key", type=Path, metavar="FILE", help="the server's public key, with --allow"
    )
    parser.add_argument(
        "--site",
        type=argument(address.parse_name),
        action="append",
        default=[],
        metavar="NAME[:PORT]",
        help="for the link, with --server-key: a name that `pacer serve` publishes for --to",
    )
    parser.add_argument(
        "--tcp-port",
        type=argument(whole(1, 65535)),
        metavar="PORT",
        help="for the link: where the server takes cells by TCP (default: its `listen_tcp`)",
    )
    parser.add_argument("--group", help="which [allow.NAME], if the configuration has several")
    parser.add_argument("--shape", help="for a shared key: which shape, if there are several")
    parser.add_argument(
        "--cell", type=argument(parse_cell), metavar="BYTES", help="the server's, if not the stock"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder to hand over (default: NAME), or for several names, where theirs go",
    )
    settings.add_flags(parser, Handshake, "handshake, with --allow")


def _folders(args: argparse.Namespace) -> dict[str, Path]:
    names = args.name + (invitations.read_names(args.names) if args.names else [])
    if not names:
        raise InputError("invite needs a name; add one, or --names with a file of them")
    if twice := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice; give each client a name of its own")
    if len(names) == 1 and not args.names:
        return {names[0]: args.output or Path(names[0])}
    return {name: (args.output or Path()) / name for name in names}


def _to_group(args: argparse.Namespace, invited: Invitations, host: Host, path: Path) -> Path:
    groups = {group.name.lower(): group for group in host.groups if group.sources}
    group = groups.get((args.group or "").lower())
    if args.shape or not (group or (len(groups) == 1 and not args.group)):
        cure = f"add --group, with one of {', '.join(groups)}; the group sets the shape"
        raise InputError(f"{path}: {cure if groups else 'it lists nobody; add keys to an [allow]'}")
    group = group or next(iter(groups.values()))
    sources = [*group.sources, *(each for other in groups.values() for each in other.sources)]
    invited.with_identities(sources, host.identity.public, args.expires, host.mix, group.services)
    return sources[0]


def _to_clients(args: argparse.Namespace, invited: Invitations, server: Config, path: Path) -> None:
    if not server.listen:
        raise InputError(f"{path}: it has no listen, so no client can call; name a server's file")
    shape = (args.shape or "").lower() or (len(server.shapes) == 1 and next(iter(server.shapes)))
    if not shape or shape not in server.shapes:
        raise InputError(f"{path}: add --shape, with one of {', '.join(server.shapes)}")
    invited.with_shared_keys(path.parent / "keys", path, shape)


def _enrol(args: argparse.Namespace, invited: Invitations, path: Path | None) -> str:
    """Return what is left to do."""
    server, done = invited.server, "A running server needs no reload."
    if args.allow:
        if not args.server_key:
            raise InputError("--allow needs --server-key, which is the server's `pacer pubkey`")
        server_key = keys.load(args.server_key, keys.PUBLIC)
        mix = Mix.load(settings.from_flags(args, Handshake))
        invited.with_identities([args.allow], server_key, args.expires, mix, [0])
        return f"Added to {args.allow}. {done}"
    settings.refuse_flags(args, "--allow", "server_key", "site", Handshake)
    if path and server and server.host:
        return f"Added to {_to_group(args, invited, server.host, path)}. {done}"
    settings.refuse_flags(args, "a server that has an identity", "expires", "group", "tcp_port")
    if path and server:
        _to_clients(args, invited, server, path)
    else:
        invited.with_shared_keys(args.keys, None, "")
    if path or args.keys:
        return f"Added to {path or args.keys}. Run `pacer reload` to let them in."
    files = (shlex.quote(str(at / f"{name}.key")) for name, at in invited.folders.items())
    return f"To let them in, give `pacer serve` --key {' --key '.join(files)}"


def _public_link(args: argparse.Namespace, invited: Invitations) -> str:
    host = invited.server and invited.server.host
    if args.name or args.names or args.allow or args.keys or args.output:
        raise InputError("--anyone prints one link for all; leave out the names and folders")
    if args.server_key:
        mix = Mix.load(settings.from_flags(args, Handshake))
        link = invited.link(keys.load(args.server_key, keys.PUBLIC), args.expires, mix, [0])
    elif host and host.anyone:
        settings.refuse_flags(args, "--server-key", "site", Handshake)
        link = invited.link(host.identity.public, args.expires, host.mix, host.anyone.services)
    else:
        raise InputError("--anyone needs a configuration with `anyone = true`, or --server-key")
    if not link:
        raise InputError("pacer-client has no ML-KEM; set post_quantum to preferred")
    return link.text()


def run(args: argparse.Namespace) -> int:
    stock = (
        STOCK_CONFIG
        if not (args.keys or args.allow or args.server_key) and STOCK_CONFIG.exists()
        else None
    )
    folders, path = {} if args.anyone else _folders(args), args.config or stock
    server = config.load(path) if path else None
    cell = server.cell if server else args.cell or abi.CELL_STOCK
    peer = invitations.peer_of(args.peer, server)
    invited = Invitations(folders, peer, cell, server, args.site, args.tcp_port)
    if args.anyone:
        print(_public_link(args, invited))
        return EXIT_DONE
    rest = _enrol(args, invited, path)
    name, folder = next(iter(folders.items()))
    gift = f"{name} the folder {folder}"
    if len(folders) > 1:
        gift = f"each of the {len(folders):,} its folder, such as {folder}"
    print(f"Give {gift}, by a private way. It calls {invited.peer}.")
    if (link := folder / f"{name}{links.SUFFIX}").exists():
        print(f"A reader with pacer-client needs only {link}, or the link in it.")
    print(rest)
    return EXIT_DONE
