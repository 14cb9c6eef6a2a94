"""pacer up"""

import argparse
from pathlib import Path

from .. import config
from ..base.errors import EXIT_DONE
from ..runtime import rehearsal, supervisor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="pacer.toml")
    parser.add_argument(
        "--check", action="store_true", help="try it without opening a port, and stop"
    )


def run(args: argparse.Namespace) -> int:
    if not args.check:
        return supervisor.run("up", lambda: config.load(args.config))
    loaded = config.load(args.config)
    rehearsal.check(loaded)
    for address in loaded.listen:
        print(f"listen at {address}")
    for client in loaded.clients:
        backends = ", ".join(str(loaded.services[number].to) for number in client.services)
        print(f"client {client.name}: shape {client.shape}, to {backends or 'nothing'}")
    for group in loaded.host.groups if loaded.host else ():
        who = ", ".join(map(str, group.sources)) or "anyone"
        print(f"allow {group.name}: shape {group.shape}, for {who}")
    for server in loaded.servers:
        local = ", ".join(map(str, filter(None, [*server.local.values(), server.proxy])))
        print(f"server {server.name}: at {server.host or server.peer}, from {local}")
    return EXIT_DONE
