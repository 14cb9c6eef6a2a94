"""One training of one model. With a folder, it is saved there, and never done twice."""

import csv
import hashlib
import inspect
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacer.base.errors import PacerError

from . import models
from .models import Factory, Settings
from .omissions import printable
from .trace import Dataset, Floats, Ints

FORMAT = 1  # Raise it when a built-in model changes, so that its saved scores are not reused.


def _key(name: str, factory: Factory, settings: Settings, data: Dataset, *sides: Ints) -> str:
    """Of all that decides the scores."""
    epochs = None if name == "kfp" else settings.epochs
    own = name != "kfp" and name not in models.NETWORKS
    window = settings.window if own or name == "cnn" else None
    key = hashlib.sha256(repr((FORMAT, name, settings.seed, epochs, window, data.names)).encode())
    if own:
        for function in factory, *(each for _, each in inspect.getmembers(factory)):
            if (
                inspect.isfunction(function)
                and (source := Path(inspect.getfile(function))).is_file()
            ):
                key.update(source.read_bytes())
    for side in sides:
        key.update(data.labels[side].tobytes())
        key.update(b"".join(data.traces[index].digest() for index in side))
    return key.hexdigest()[:16]


def _train(
    name: str, factory: Factory, settings: Settings, data: Dataset, train: Ints, test: Ints
) -> Floats:
    model = factory(settings)
    model.fit([data.traces[index] for index in train], data.labels[train])
    odds = np.asarray(model.predict([data.traces[index] for index in test]), np.float64)
    if odds.shape != (len(test), len(data.names)) or not np.isfinite(odds).all():
        raise PacerError(
            f"model {name}: predict() must return {len(test)} × {len(data.names)} finite"
            f" probabilities, and returned an array of shape {odds.shape}"
        )
    return odds


def _write(folder: Path, data: Dataset, test: Ints, odds: Floats) -> None:
    with (folder / "scores.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["trace", "label", "guess", *data.names])
        for index, row in zip(test.tolist(), odds, strict=True):
            trace = printable(data.origins[index].file) if data.origins else index
            names = data.names[data.labels[index]], data.names[row.argmax()]
            rows.writerow([trace, *names, *(f"{value:.6g}" for value in row)])
    # Last, and at once, since it marks the training as done.
    np.save(folder / "draft.npy", odds)
    (folder / "draft.npy").replace(folder / "scores.npy")
    for checkpoint in folder.rglob("checkpoint.npz"):
        checkpoint.unlink()


def train_and_score(
    name: str,
    factory: Factory,
    settings: Settings,
    data: Dataset,
    train: Ints,
    test: Ints,
    title: str = "",
) -> Floats:
    """Return a row of probabilities for each trace of `test`."""
    if not settings.folder:
        return _train(name, factory, settings, data, train, test)
    words = re.findall(r"\w+", f"{name.rpartition(':')[2]} {title}")
    folder = settings.folder / "-".join([*words, _key(name, factory, settings, data, train, test)])
    try:
        if not (folder / "scores.npy").exists():
            folder.mkdir(parents=True, exist_ok=True)
            odds = _train(name, factory, replace(settings, folder=folder), data, train, test)
            _write(folder, data, test, odds)
    except OSError as error:
        raise PacerError(f"{error.filename or folder}: {error.strerror}") from error
    try:
        return np.asarray(np.load(folder / "scores.npy")).reshape(len(test), len(data.names))
    except (OSError, ValueError, EOFError):
        raise PacerError(f"{folder}: its scores are damaged; remove it, and run again") from None
