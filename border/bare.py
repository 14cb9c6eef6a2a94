"""The programs, loaded but attached to nothing, for tests and benchmarks to hand frames to."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..config import keys
from ..lab.campus import CONFIG
from . import libbpf, servers
from .config import load
from .datapath import Datapath
from .keys import Keyring

DROP = 2  # TC_ACT_SHOT


class Bare(ExitStack):
    def __init__(self, config: str = CONFIG, secret: str = "", path: Path | None = None) -> None:
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "border.key").write_text(secret or keys.generate())
        (folder / "border.toml").write_text(config)
        self.config = load(folder / "border.toml")
        self.keyring = Keyring(self.config)
        self.datapath = Datapath(self.config, path)
        self.callback(self.datapath.close)
        self.datapath.set_links(1500, ())
        self.datapath.set_servers(servers.pair(self.config, {}))
        self.rotate()

    def rotate(self) -> None:
        self.datapath.set_keys(self.keyring.live())

    def run(self, program: str, frame: bytes) -> bytes | None:
        """The frame as it goes on, or None if it is dropped."""
        verdict, made, _ = libbpf.try_out(self.datapath.programs.program(program), frame)
        return None if verdict == DROP else made

    def outbound(self, frame: bytes) -> bytes | None:
        return self.run("outbound", frame)

    def inbound(self, frame: bytes) -> bytes | None:
        return self.run("inbound", frame)
