"""Convolutional networks from the literature. Importing this module imports TensorFlow.

The layers are those of each paper. Inputs are cut to the length that the training traces need,
and the learning rate decays, so that the networks train in minutes on a CPU.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..progress import progress
from ..trace import Floats, Ints, Trace
from .base import Settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras  # noqa: E402
import tensorflow  # noqa: E402
from keras import layers  # noqa: E402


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
        keras.backend.clear_session()
        keras.utils.set_random_seed(self.settings.seed)
        tensorflow.config.experimental.enable_op_determinism()
        self.measure(traces)
        inputs = self._inputs(traces)
        epochs = self.settings.epochs or self.epochs
        # A small set gets small batches, or it would end its training after a few steps.
        batch = int(np.clip(len(inputs) // 8, min(4, len(inputs)), self.batch))
        steps = len(inputs) // batch
        rate = keras.optimizers.schedules.CosineDecay(self.rate, epochs * steps, alpha=0.02)
        self.network = keras.Sequential(
            [keras.Input(inputs.shape[1:]), *self.stack(int(labels.max()) + 1)]
        )
        self.network.compile(
            getattr(keras.optimizers, self.optimizer)(rate), "sparse_categorical_crossentropy"
        )
        rng = np.random.default_rng(self.settings.seed)
        for _ in progress(range(epochs), type(self).__name__, "epoch"):
            for chosen in rng.permutation(len(inputs))[: steps * batch].reshape(steps, batch):
                self.network.train_on_batch(inputs[chosen], labels[chosen])

    def predict(self, traces: Sequence[Trace]) -> Floats:
        batches = (traces[at : at + 128] for at in range(0, len(traces), 128))
        return np.concatenate(
            [np.asarray(self.network(self._inputs(batch), training=False)) for batch in batches]
        )

    def _inputs(self, traces: Sequence[Trace]) -> Floats:
        return np.stack([self.encode(trace).astype(np.float32) for trace in traces])


def _normalise() -> Any:
    # With Keras's momentum of 0.99, a small set ends its training before the averages settle.
    return layers.BatchNormalization(momentum=0.9)


class PaperCNN(Network):
    """Figure 9 of Mehta et al., "Pacer", USENIX Security 2022: packets and bytes by window."""

    epochs = 64
    batch = 64
    rate = 0.001

    def measure(self, traces: Sequence[Trace]) -> None:
        longest = max(trace.duration for trace in traces)
        self.bins = int(np.clip(longest / self.settings.window + 1, 64, 4096))

    def encode(self, trace: Trace) -> Floats:
        window = self.settings.window
        rows = np.vstack([trace.binned(window, self.bins, by_size) for by_size in (False, True)])
        rows -= rows.min(axis=1, keepdims=True)
        return np.asarray(rows / np.maximum(rows.max(axis=1, keepdims=True), 1))[..., None]

    def stack(self, classes: int) -> list[Any]:
        return [
            *(layers.Conv2D(32, (1, 16), activation="relu") for _ in range(3)),
            layers.Dropout(0.2),
            layers.MaxPooling2D((1, 6)),
            layers.Dropout(0.2),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dropout(0.2),
            layers.Dense(classes, activation="softmax"),
        ]


class DeepFingerprinting(Network):
    """Sirinam et al., CCS 2018: the direction of each packet."""

    optimizer = "Adamax"

    def measure(self, traces: Sequence[Trace]) -> None:
        self.length = int(np.clip(np.percentile([len(t) for t in traces], 80), 256, 5000))

    def values(self, trace: Trace) -> Floats:
        return np.sign(trace.sizes).astype(np.float32)

    def encode(self, trace: Trace) -> Floats:
        values = self.values(trace)[: self.length]
        return np.pad(values, (0, self.length - len(values)))[:, None]

    def stack(self, classes: int) -> list[Any]:
        stack = []
        for filters, activation in (32, "elu"), (64, "relu"), (128, "relu"), (256, "relu"):
            for _ in range(2):
                convolution = layers.Conv1D(filters, 8, padding="same")
                stack += [convolution, _normalise(), layers.Activation(activation)]
            stack += [layers.MaxPooling1D(8, 4, padding="same"), layers.Dropout(0.1)]
        stack.append(layers.Flatten())
        for dropout in 0.7, 0.5:
            stack += [layers.Dense(512), _normalise(), layers.ReLU(), layers.Dropout(dropout)]
        return [*stack, layers.Dense(classes, activation="softmax")]


class TikTok(DeepFingerprinting):
    """Rahman et al., PoPETs 2020: the same network, on direction times time."""

    def values(self, trace: Trace) -> Floats:
        return np.asarray(np.sign(trace.sizes) * trace.times)


class RobustFingerprinting(Network):
    """Shen et al., USENIX Security 2023: a matrix of packets by direction and window."""

    rate = 0.001
    BINS = 360

    def measure(self, traces: Sequence[Trace]) -> None:
        self.window = max(float(np.percentile([t.duration for t in traces], 90)), 1e-6) / self.BINS

    def encode(self, trace: Trace) -> Floats:
        return np.asarray(np.log1p(trace.binned(self.window, self.BINS)))[..., None]

    def stack(self, classes: int) -> list[Any]:
        stack = []
        for filters, pool in (32, (1, 3)), (64, (2, 2)):
            for _ in range(2):
                convolution = layers.Conv2D(filters, (3, 6), padding="same")
                stack += [convolution, _normalise(), layers.ReLU()]
            stack += [layers.MaxPooling2D(pool), layers.Dropout(0.1)]
        stack.append(layers.Reshape((-1, 64)))
        for block in (128, 128), (256, 256), (512, classes):
            for filters in block:
                stack += [layers.Conv1D(filters, 3, padding="same"), _normalise(), layers.ReLU()]
            if block[0] < 512:
                stack += [layers.MaxPooling1D(3), layers.Dropout(0.3)]
        return [*stack, layers.GlobalAveragePooling1D(), layers.Softmax()]
