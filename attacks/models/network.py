"""Trains a Keras network, with checkpoints. Importing this module imports Keras's back end."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..progress import progress
from ..trace import Floats, Ints, Trace
from .base import Settings, keep

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras as keras  # noqa: E402

CHECKPOINT_SECONDS = 30


class Network(ABC):
    """A Keras classifier. A subclass turns a trace into an array, and lists its layers."""

    epochs = 30
    batch = 32
    rate = 0.002
    optimizer = "Adam"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def measure(self, traces: Sequence[Trace]) -> None:  # noqa: B027
        """Fix the size and scale of the input. Sees training traces only."""

    @abstractmethod
    def encode(self, trace: Trace) -> Floats: ...

    @abstractmethod
    def stack(self, classes: int) -> list[Any]:
        """The layers, ending in a probability for each class."""

    def fit(self, traces: Sequence[Trace], labels: Ints) -> None:
        self.train(traces, labels)
        keep(self, self.settings)

    def train(self, traces: Sequence[Trace], labels: Ints) -> None:
        keras.backend.clear_session()
        keras.utils.set_random_seed(self.settings.seed)
        if keras.backend.backend() == "tensorflow":
            import tensorflow

            tensorflow.config.experimental.enable_op_determinism()
        self.measure(traces)
        epochs = self.settings.epochs or self.epochs
        # A small set gets small batches, or it would end its training after a few steps.
        batch = int(np.clip(len(traces) // 8, min(4, len(traces)), self.batch))
        steps = len(traces) // batch
        rate = keras.optimizers.schedules.CosineDecay(self.rate, epochs * steps, alpha=0.02)
        self.network = keras.Sequential(
            [keras.Input(self.encode(traces[0]).shape), *self.stack(int(labels.max()) + 1)]
        )
        optimizer = getattr(keras.optimizers, self.optimizer)(rate)
        self.network.compile(optimizer, "sparse_categorical_crossentropy")
        optimizer.build(self.network.trainable_variables)

        state = [*self.network.variables, *optimizer.variables]
        checkpoint = self.settings.folder and self.settings.folder / "checkpoint.npz"
        first, saved = _restore(checkpoint, state), time.monotonic()
        for epoch in progress(range(first, epochs), type(self).__name__, "epoch"):
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(traces))
            # Encoded as they are needed, since the inputs of a large set would not fit in memory.
            for chosen in order[: steps * batch].reshape(steps, batch):
                inputs = self._inputs([traces[index] for index in chosen])
                self.network.train_on_batch(inputs, labels[chosen])
            due = epoch + 1 == epochs or time.monotonic() - saved >= CHECKPOINT_SECONDS
            if checkpoint and due:
                _store(checkpoint, state, epoch + 1)
                saved = time.monotonic()

    def predict(self, traces: Sequence[Trace]) -> Floats:
        batches = (traces[at : at + 128] for at in range(0, len(traces), 128))
        outputs = (self.network(self._inputs(batch), training=False) for batch in batches)
        return np.concatenate([keras.ops.convert_to_numpy(each) for each in outputs])

    def _inputs(self, traces: Sequence[Trace]) -> Floats:
        return np.stack([self.encode(trace).astype(np.float32) for trace in traces])


def _store(path: Path, state: list[Any], epochs: int) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".new.npz")
    np.savez(draft, *(variable.numpy() for variable in state), epochs=epochs)
    draft.replace(path)


def _restore(path: Path | None, state: list[Any]) -> int:
    """Return the number of epochs that are done."""
    if not (path and path.exists()):
        return 0
    with np.load(path) as arrays:
        for number, variable in enumerate(state):
            variable.assign(arrays[f"arr_{number}"])
        return int(arrays["epochs"])
