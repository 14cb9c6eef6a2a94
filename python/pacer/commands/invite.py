"""pacer invite"""

import argparse
import shlex
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import tomlkit

from .. import abi, config
from ..base import address, textfile, tomlfile
from ..base.errors import EXIT_DONE, InputError, of_file
from ..base.units import argument
from ..config import keys
from ..config.schedule import parse_cell

STOCK_CONFIG = Path("pacer.toml")
STOCK_PORT = 4500
LOCAL_PORT, PROXY = 9000, "127.0.0.1:1080"


def _parse_peer(text: str) -> tuple[str, int]:
    """It is the client that resolves it. Port 0 stands for the server's."""
    return address.split(address.parse_name(address.join(*address.split(text, 0))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=argument(config.parse_peer_name), metavar="NAME")
    parser.add_argument(
        "--peer",
        type=argument(_parse_peer),
        metavar="HOST[:PORT]",
        help="where the client finds the server (default: its address or name, and its port)",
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


def _peer(given: tuple[str, int] | None, server: config.Config | None) -> str:
    listen = server.listen if server else ()
    if not given and listen and not listen[0].ip.is_unspecified:
        return str(listen[0])
    host, port = given or (socket.gethostname(), 0)
    likely = [at for at in listen if str(at.ip) == host] + list(listen)
    return address.join(host, port or next((at.port for at in likely if at.port), STOCK_PORT))


def _client_text(args: argparse.Namespace, peer: str, server: config.Config | None) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment("Start the tunnel with: pacer up pacer.toml"))
    document["format"] = config.FORMAT
    cell = server.cell if server else args.cell or abi.CELL_STOCK
    if cell != abi.CELL_STOCK:
        document["engine"] = {"cell": cell}
    site = tomlkit.table()
    site.update(peer=peer, key=f"{args.name}.key")
    for number in server.services if server else [0]:
        site.add(tomlkit.key(["local", str(number)]), f"127.0.0.1:{LOCAL_PORT + number}")
    if server and any(service.names for service in server.services.values()):
        site["proxy"] = tomlkit.string(PROXY).comment("for a browser")
    else:
        site.add(tomlkit.comment(f'proxy = "{PROXY}"  # for a browser'))
    document["server"] = {"site": site}
    return tomlkit.dumps(document)


def _entry(args: argparse.Namespace, path: Path, server: config.Config) -> str:
    if not server.listen:
        raise InputError(f"{path}: it has no listen, so no client can call; name a server's file")
    if args.name.lower().replace("-", "_") in tomlfile.read_toml(path).table("client"):
        raise InputError(f"{path}: it has a client {args.name} already; choose another name")
    shape = (args.shape or "").lower() or (len(server.shapes) == 1 and next(iter(server.shapes)))
    if not shape or shape not in server.shapes:
        raise InputError(f"{path}: add --shape, with one of {', '.join(server.shapes)}")
    entry = {"key": f"keys/{args.name}.key", "shape": shape}
    return "\n" + tomlkit.dumps({"client": {args.name: entry}})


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
    key, peer = keys.generate(), _peer(args.peer, server)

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
        raise of_file(error, f"{error.filename}: can't write there: {error.strerror}") from None

    print(f"Give the folder {folder} to {args.name}, by a private way. It calls {peer}.")
    if key_folder:
        print(f"Added {args.name} to {path or key_folder}. Run `pacer reload` to let it in.")
    else:
        print(f"To let it in, give `pacer serve` --key {shlex.quote(str(next(iter(files))))}")
    return EXIT_DONE
