"""What the audit asks of a classifier."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..trace import Floats, Ints, Trace


@dataclass(frozen=True)
class Settings:
    """Handed to the constructor of every model."""

    seed: int = 0
    epochs: int | None = None  # None leaves it to the model
    window: float = 0.05  # seconds in a bin of the paper's CNN
    # With --save, a folder for this training alone. One that is resumed gets the same again.
    folder: Path | None = None


class Model(Protocol):
    """A new instance is made for each training, and never sees the labels of test traces."""

    def fit(self, traces: Sequence[Trace], labels: Ints) -> None:
        """Learn from traces whose labels count from 0. Every label occurs."""

    def predict(self, traces: Sequence[Trace]) -> Floats:
        """Return a row for each trace, with a probability for each label."""


def keep(model: Model, settings: Settings) -> None:
    if settings.folder:
        with (settings.folder / "model.pickle").open("wb") as file:
            pickle.dump(model, file)
