"""Keeps the tunnels of a relay or a client, in a child process that is in all else `pacer up`.

In a process of their own, handshakes never wait for circuits, whose load is a secret.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from ..base import textfile
from ..base.address import Address, parse_remote
from ..base.errors import EXIT_BAD_INPUT, InputError, PacerError
from ..base.log import say
from ..config import keys, load
from ..config.shape import Cover
from ..runtime import instances, supervisor
from .config import Common, RelayConfig
from .directory import Relay

FOR_CLIENTS, FOR_RELAYS = 0, 1  # services
TIMEOUT = "10s"  # of silence; under cover there is none


def _calling(common: Common, relays: Collection[Relay], service: int) -> dict[str, Any]:
    ours = {"identity": str(common.identity.path)} if common.identity else {}
    ours |= {"timeout": TIMEOUT, "max_rate": f"{common.max_cover}bit"}
    return {
        relay.name: {"peer": str(relay.tunnel), "server_key": f"{relay.name}.pub", **ours}
        | {"local": {str(service): "127.0.0.1:0"}}
        for relay in relays
    }


def _shape(cover: Cover) -> dict[str, str]:
    return {"cover": f"{cover.down}bit", "cover_up": f"{cover.up}bit"}


def _files(top: dict[str, Any], relays: Collection[Relay]) -> dict[str, str]:
    files = {f"{each.name}.pub": keys.text_of(each.key, keys.PUBLIC) + "\n" for each in relays}
    return files | {"tunnels.toml": tomlkit.dumps(top)}


def of_client(common: Common, firsts: Collection[Relay]) -> dict[str, str]:
    """The child's files, by name."""
    top = {
        "engine": {"tunnels": 16, **common.engine},
        "server": _calling(common, firsts, FOR_CLIENTS),
    }
    return _files(top, firsts) if firsts else {}


def of_relay(
    config: RelayConfig,
    callers: Collection[Relay],
    called: Collection[Relay],
    doors: Mapping[int, Address],
) -> dict[str, str]:
    """`doors` are where the flows of each service go."""
    clients = config.clients
    of_clients: dict[str, Any] = {"shape": "clients", "services": [FOR_CLIENTS], "timeout": TIMEOUT}
    allow = {"relays": of_clients | {"keys": "relays", "shape": "relays", "services": [FOR_RELAYS]}}
    if clients.keys:
        allow["listed"] = of_clients | {"keys": [str(path.absolute()) for path in clients.keys]}
    if clients.anyone:
        allow["anyone"] = of_clients | {"anyone": True}
    top = {
        "listen": str(config.tunnel_at),
        "identity": str(config.identity.path),
        **clients.admission,
        "engine": config.common.engine,
        "shape": {"relays": _shape(config.cover), "clients": _shape(clients.cover)},
        "service": {str(n): {"to": str(at), "proxy_protocol": True} for n, at in doors.items()},
        "allow": allow,
        "server": _calling(config.common, called, FOR_RELAYS),
    }
    roster = "".join(f"{keys.text_of(each.key, keys.PUBLIC)} {each.name}\n" for each in callers)
    return _files(top, called) | {"relays": roster}


class Tunnels:
    def __init__(self, folder: Path) -> None:
        self.entrances: dict[str, Address] = {}  # of the tunnels that are up, by relay
        self.down_since: dict[str, float] = {}  # of the others
        self._folder, self._files = folder, dict[str, str]()
        self._child: subprocess.Popen[bytes] | None = None
        self._stale = False

    def keep(self, files: dict[str, str]) -> None:
        """Bring the child to these files, and look at it. The engine sees when: call on a timer."""
        if files != self._files:
            self._write(files)
        if not self._child:
            return
        if (status := self._child.poll()) is not None:
            kind = InputError if status == EXIT_BAD_INPUT else PacerError
            raise kind("the tunnels have stopped; the lines above say why")
        if self._stale and instances.ask(self._child.pid, "reload"):
            self._stale = False  # it logs a refusal
        report, now = instances.ask(self._child.pid, "status") or {}, time.monotonic()
        ours = [each for each in report.get("tunnels", ()) if each["role"] == "client"]
        self.entrances = {
            each["name"]: parse_remote(*each["local"].values())
            for each in ours
            if each["state"] == "up"
        }
        down = {each["name"] for each in ours} - self.entrances.keys()
        self.down_since = {name: self.down_since.get(name, now) for name in down}

    def _write(self, files: dict[str, str]) -> None:
        self._folder.mkdir(exist_ok=True)
        for name, text in files.items():
            textfile.write_text(self._folder / name, text)
        for path in self._folder.glob("*.pub"):
            if path.name not in files:
                path.unlink()
        self._files, self._stale = files, bool(self._child)
        if not files:
            self.close()
        elif not self._child:
            words = [sys.executable, "-P", "-m", __name__, str(self._folder / "tunnels.toml")]
            self._child = subprocess.Popen(words, stdin=subprocess.PIPE, process_group=0)

    def close(self) -> None:
        child, self._child, self.entrances, self.down_since = self._child, None, {}, {}
        if child:
            child.communicate()


def _main() -> int:
    def follow_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        return supervisor.run("relay's tunnels", lambda: load(Path(sys.argv[1])))
    except PacerError as error:
        say(str(error))
        return error.status


if __name__ == "__main__":
    sys.exit(_main())
