"""pacer invite"""

import argparse
import shlex
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from .. import abi, config
from ..base import address, textfile
from ..base.errors import EXIT_DONE, InputError
from ..base.tomlfile import quote
from ..base.units import argument
from ..config import keys
from ..config.schedule import parse_cell

STOCK_CONFIG = Path("pacer.toml")
STOCK_PORT = 4500
LOCAL_PORT, PROXY = 9000, "127.0.0.1:1080"


def _parse_peer(text: str) -> str:
    """It is the client that resolves it."""
    return address.parse_name(address.join(*address.split(text, STOCK_PORT)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=argument(config.parse_peer_name), metavar="NAME")
    parser.add_argument(
        "--peer",
        type=argument(_parse_peer),
        metavar="HOST[:PORT]",
        help="where the client finds the server (default: where it listens, or this host's name)",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="add the client to this server's configuration (default: pacer.toml, if it is here)",
    )
    where.add_argument(
        "--keys",
        type=Path,
        metavar="DIR",
        help="add it to this folder, for `pacer serve --key DIR`",
    )
    parser.add_argument("--shape", help="which of the configuration's shapes, if it has several")
    parser.add_argument(
        "--cell", type=argument(parse_cell), metavar="BYTES", help="the server's, with --keys"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="the folder to hand over (default: NAME)"
    )


def _peer(server: config.Config | None) -> str:
    if server and not server.listen[0].ip.is_unspecified:
        return str(server.listen[0])
    return address.join(socket.gethostname(), server.listen[0].port if server else STOCK_PORT)


def _client_text(args: argparse.Namespace, peer: str, server: config.Config | None) -> str:
    lines = ["# Start the tunnel with: pacer up pacer.toml", f"format = {config.FORMAT}", ""]
    cell = server.cell if server else args.cell or abi.CELL_STOCK
    if cell != abi.CELL_STOCK:
        lines += ["[engine]", f"cell = {cell}", ""]
    lines += ["[server.site]", f"peer = {quote(peer)}", f"key = {quote(f'{args.name}.key')}"]
    for number in server.services if server else [0]:
        lines.append(f'local.{number} = "127.0.0.1:{LOCAL_PORT + number}"')
    published = server and any(service.names for service in server.services.values())
    lines.append(f'{"" if published else "# "}proxy = "{PROXY}"  # for a browser')
    return "\n".join(lines) + "\n"


def _entry(args: argparse.Namespace, path: Path, server: config.Config) -> str:
    if not server.listen:
        raise InputError(f"{path}: it has no listen, so no client can call; name a server's file")
    if args.name.lower() in {client.name.lower() for client in server.clients}:
        raise InputError(f"{path}: it has a client {args.name} already; choose another name")
    shape = (args.shape or "").lower() or (len(server.shapes) == 1 and next(iter(server.shapes)))
    if not shape or shape not in server.shapes:
        raise InputError(f"{path}: add --shape, with one of {', '.join(server.shapes)}")
    key = quote(f"keys/{args.name}.key")
    return f"\n[client.{quote(args.name)}]\nkey = {key}\nshape = {quote(shape)}\n"


def _add_entry(path: Path, entry: str) -> None:
    """Replace the file only with one that loads. A link to it stays a link."""
    draft = path.with_name(f".{path.name}.invite")
    try:
        textfile.write_text(draft, textfile.read_text(path).rstrip("\n") + "\n" + entry, 0o600)
        config.load(draft)
        shutil.copymode(path, draft)
        shutil.move(draft, path.resolve())
    finally:
        draft.unlink(missing_ok=True)


def run(args: argparse.Namespace) -> int:
    path = args.config or (STOCK_CONFIG if not args.keys and STOCK_CONFIG.exists() else None)
    server = config.load(path) if path else None
    entry = _entry(args, path, server) if path and server else ""
    folder = args.output or Path(args.name)
    key_folder = path.parent / "keys" if path else args.keys
    key, peer = keys.generate(), args.peer or _peer(server)

    files = {
        folder / f"{args.name}.key": key,
        folder / "pacer.toml": _client_text(args, peer, server),
    }
    if key_folder:
        files[key_folder / f"{args.name}.key"] = key
    try:
        for file in files:
            if file.exists():
                raise InputError(f"{file}: it exists already; choose another name, or remove it")
        with ExitStack() as undo:
            for file, text in files.items():
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                textfile.write_text(file, text, 0o600)
                undo.callback(file.unlink)
            if path:
                _add_entry(path, entry)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{error.filename}: can't write there: {error.strerror}") from None

    print(f"Give the folder {folder} to {args.name}, by a private way. It calls {peer}.")
    if key_folder:
        print(f"Added {args.name} to {path or key_folder}. Run `pacer reload` to let it in.")
    else:
        print(f"To let it in, give `pacer serve` --key {shlex.quote(str(next(iter(files))))}")
    return EXIT_DONE
