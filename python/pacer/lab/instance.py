"""Runs `pacer serve`, `connect` or `up` as a child process."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from ..base.errors import PacerError
from ..runtime import instances

T = TypeVar("T")

PACER = [sys.executable, "-m", "pacer"]
PATIENCE = 60  # seconds


class Instance:
    """It starts at once, and stops when its `with` block ends."""

    def __init__(self, words: Sequence[object], log: Path, prefix: Sequence[str] = ()) -> None:
        """`prefix` is a command that becomes the rest of its line, as nsenter does."""
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*prefix, *PACER, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self.pid = self.process.pid

    def __enter__(self) -> Self:
        try:
            self.wait(lambda: instances.ask(self.pid, "status"), "start")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def status(self) -> dict[str, Any]:
        answer = instances.ask(self.pid, "status")
        if not answer or "error" in answer:
            raise PacerError(f"the tunnel has stopped. It said:\n{self.log()}")
        return answer

    def wait(self, condition: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise PacerError(f"the tunnel did not {what}. It said:\n{self.log()}")
            time.sleep(0.05)
        return result

    def wait_until_up(self) -> None:
        self.wait(lambda: not self.status()["problems"], "come up")

    def stop(self) -> int:
        """Return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()
