"""A network of relays on one machine, for the demo, the tests and the benchmark."""

import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomlkit

from ..config import keys
from ..lab.instance import Instance
from . import config, directory, publishing

# Many engines share the CPUs here, so their epochs are long and their spins short.
ENGINE = {"epoch": "5ms", "guard": "200us", "guard_cap": "400us", "memory": "64MiB", "priority": 0}
COVER = {"cover": "4mbit", "cover_up": "1mbit"}


def free_address(host: str = "127.0.0.1", kind: int = socket.SOCK_STREAM) -> str:
    with socket.socket(type=kind) as probe:
        probe.bind((host, 0))
        return f"{host}:{probe.getsockname()[1]}"


class Testbed(ExitStack):
    """Add the nodes, publish(), and start() them. A prefix runs a command in a namespace."""

    __test__ = False

    def __init__(self, folder: Path, prefix: Sequence[str] = ()) -> None:
        super().__init__()
        self.folder, self.signer = folder, keys.Identity.new()
        self.nodes: dict[str, Instance] = {}
        self.settings: dict[str, dict[str, Any]] = {}
        self.prefixes: dict[str, Sequence[str]] = {}
        self._prefix = prefix
        (folder / "clients").mkdir(parents=True)

    def _add(self, name: str, settings: dict[str, Any]) -> bytes:
        key = self.folder / f"{name}.key"
        key.touch(0o600)
        key.write_text(keys.generate(keys.PRIVATE))
        self.settings[name] = {
            "identity": key.name,
            "directory": "directory.toml",
            "signers": [directory.signer_of(self.signer)],
            "engine": ENGINE,
        }
        self.change(name, **settings)
        return keys.Identity.load(key).public

    def change(self, name: str, /, **settings: Any) -> None:
        self.settings[name] |= settings
        (self.folder / f"{name}.toml").write_text(tomlkit.dumps(self.settings[name]))

    def add_relay(
        self, name: str, shaped: bool = True, first: bool = False, **settings: Any
    ) -> None:
        host = f"127.0.77.{len(self.settings) + 1}"
        kind, protocol = (
            ("tunnel", socket.SOCK_DGRAM) if shaped else ("unshaped", socket.SOCK_STREAM)
        )
        stock = {"name": name, "operator": f"{name}.example", kind: free_address(host, protocol)}
        clients = {"clients": {"keys": "clients", **COVER}} if first else {}
        self._add(name, stock | COVER | clients | settings)

    def add_five(self, exit: list[str], shaped: bool = True, **settings: Any) -> None:
        """Two first relays, two middle ones and an exit."""
        for name in ("ash", "birch"):
            self.add_relay(name, shaped, first=True, links=["cedar", "elm"], **settings)
        for name in ("cedar", "elm"):
            self.add_relay(name, shaped, links=["oak"], **settings)
        self.add_relay("oak", shaped, links=[], exit=exit, **settings)

    def add_client(self, name: str, **settings: Any) -> None:
        public = self._add(name, {"proxy": free_address()} | settings)
        (self.folder / f"clients/{name}.pub").write_text(keys.text_of(public, keys.PUBLIC))

    def publish(self, seconds: float = 86400) -> None:
        names = [name for name, settings in self.settings.items() if "operator" in settings]
        relays = [config.load_relay(self.folder / f"{name}.toml").me for name in names]
        (entries := self.folder / "entries.toml").write_text(directory.describe(relays))
        out = self.folder / "directory.toml"
        publishing.publish([entries], out, self.signer, time.time() + seconds)

    def start(self, *names: str) -> None:
        """Those named, or all. Returns when their links are up and each client has a circuit."""
        chosen = names or tuple(self.settings)
        for action in ("serve", "connect"):
            group = [n for n in chosen if ("operator" in self.settings[n]) == (action == "serve")]
            for name in group:
                path = self.folder / f"{name}.toml"
                prefix = self.prefixes.get(name, self._prefix)
                self.nodes[name] = Instance(
                    ["relay", action, path], path.with_suffix(".log"), prefix
                )
                self.callback(self.nodes[name].stop)
            for name in group:
                self.nodes[name].__enter__().wait_until_up()

    def __exit__(self, *details: Any) -> Any:
        for node in self.nodes.values():
            node.process.terminate()  # all at once, which is quicker
        return super().__exit__(*details)

    def circuits(self, name: str) -> list[str]:
        """As `pacer status` shows them."""
        return [
            line for line in self.nodes[name].status()["description"] if line.startswith("circuit")
        ]

    def path(self, client: str, site: str) -> list[str]:
        [line] = [line for line in self.circuits(client) if line.endswith(f" to {site}")]
        return line.removeprefix("circuit through ").partition(":")[0].split(" (")[0].split(", ")
