"""Runs hypace-meter, which times each step of an epoch with the engine that hypaced uses."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ..base.errors import PacerError
from ..base.native import NATIVE


@dataclass(frozen=True)
class Reading:
    memory: int  # of the server's engine, rings and packet buffers aside
    realtime: bool
    cipher: str
    columns: dict[str, list[int]]  # a value for each epoch; see hypace/linux/meter/main.c

    def total(self, *names: str) -> list[int]:
        return [sum(row) for row in zip(*(self.columns[name] for name in names), strict=True)]


def measure(**settings: int | str | None) -> Reading:
    words = [f"{name}={value}" for name, value in settings.items() if value is not None]
    program = NATIVE / "hypace-meter"
    try:
        done = subprocess.run([program, *words], capture_output=True, text=True)
    except OSError as error:
        raise PacerError(f"can't run {program}: {error.strerror}; reinstall") from None
    if done.returncode:
        said = done.stderr.strip().rpartition("hypaced: ")[2]
        raise PacerError(said or f"{program} ended with status {done.returncode}")
    data = json.loads(done.stdout)
    return Reading(data.pop("memory"), data.pop("realtime"), data.pop("cipher"), data)


def quantile(values: Sequence[int], share: float) -> int:
    """The least value that at least this share of the values do not exceed."""
    return sorted(values)[max(ceil(share * len(values)) - 1, 0)]
