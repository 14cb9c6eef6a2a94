"""Convolutional networks from the literature. Importing this module imports TensorFlow.

The layers are those of each paper. Inputs are cut to the length that the training traces need,
and the learning rate decays. Documentation/attacks.md lists every difference.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..trace import DOWN, UP, Floats, Ints, Trace
from .base import Settings, keep
from .network import Network as Network
from .network import keras

layers = keras.layers


def _length(traces: Sequence[Trace]) -> int:
    return int(np.clip(np.percentile([len(trace) for trace in traces], 80), 256, 5000))


def _fitted(values: Floats | Ints, length: int) -> Floats:
    return np.pad(values[:length].astype(np.float32), (0, max(length - len(values), 0)))


def _normalise() -> Any:
    # With Keras's momentum of 0.99, a small set ends its training before the averages settle.
    return layers.BatchNormalization(momentum=0.9)


class PaperCNN(Network):
    """Figure 9 of Mehta et al., "Pacer", USENIX Security 2022: packets and bytes by window."""

    epochs = 64
    batch = 64
    rate = 0.001

    def measure(self, traces: Sequence[Trace]) -> None:
        usual = np.percentile([trace.duration for trace in traces], 90)
        self.bins = int(np.clip(usual / self.settings.window + 1, 64, 4096))
        self.by_size = [False, True] if any(t.volume > len(t) for t in traces) else [False]
        # One scale for all traces. Scaling each by itself would erase how large it is.
        self.scale = np.max([self._rows(trace).max(axis=1) for trace in traces], axis=0).clip(1)

    def _rows(self, trace: Trace) -> Floats:
        window = self.settings.window
        rows = [trace.binned(window, self.bins, by_size) for by_size in self.by_size]
        return np.asarray(np.sqrt(np.vstack(rows)))

    def encode(self, trace: Trace) -> Floats:
        return np.asarray(self._rows(trace) / self.scale[:, None])[..., None]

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
        self.length = _length(traces)

    def values(self, trace: Trace) -> Floats:
        return np.sign(trace.sizes).astype(np.float32)

    def encode(self, trace: Trace) -> Floats:
        return _fitted(self.values(trace), self.length)[:, None]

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


def _residual(x: Any, filters: int, dilations: tuple[int, int], stride: int) -> Any:
    def convolve(x: Any, width: int, stride: int = 1, dilation: int = 1) -> Any:
        options = {"dilation_rate": dilation, "use_bias": False, "kernel_initializer": "he_normal"}
        return _normalise()(layers.Conv1D(filters, width, stride, "causal", **options)(x))

    y = layers.ReLU()(convolve(x, 3, stride, dilations[0]))
    y = convolve(y, 3, 1, dilations[1])
    return layers.ReLU()(y + (convolve(x, 1, stride) if dilations[0] == 1 else x))


def _totals(trace: Trace) -> list[float]:
    count, down, up = len(trace), len(trace.way(DOWN)), len(trace.way(UP))
    return [count, down, up, down / count, up / count, trace.duration, trace.duration / count]


class _DilatedResNet(Network):
    """Half of Var-CNN. Its input is a value for each packet, and then seven totals."""

    rate = 0.001

    def __init__(self, settings: Settings, of_gaps: bool) -> None:
        super().__init__(settings)
        self.of_gaps = of_gaps

    def measure(self, traces: Sequence[Trace]) -> None:
        self.length = _length(traces)
        totals = np.array([_totals(trace) for trace in traces])
        self.mean, self.spread = totals.mean(axis=0), totals.std(axis=0) + 1e-6

    def encode(self, trace: Trace) -> Floats:
        values = np.diff(trace.times, prepend=0) if self.of_gaps else np.sign(trace.sizes)
        totals = (np.array(_totals(trace)) - self.mean) / self.spread
        return np.append(_fitted(values, self.length), totals)

    def stack(self, classes: int) -> list[Any]:
        both = keras.Input((self.length + len(self.mean),))
        x = layers.Conv1D(64, 7, 2, "same", use_bias=False)(both[:, : self.length, None])
        x = layers.MaxPooling1D(3, 2, "same")(layers.ReLU()(_normalise()(x)))
        for filters in 64, 128, 256, 512:
            x = _residual(x, filters, (1, 2), 1 if filters == 64 else 2)
            x = _residual(x, filters, (4, 8), 1)
        totals = layers.ReLU()(_normalise()(layers.Dense(32)(both[:, self.length :])))
        joined = layers.Concatenate()([layers.GlobalAveragePooling1D()(x), totals])
        head = [layers.Dense(1024), _normalise(), layers.ReLU(), layers.Dropout(0.5)]
        return [keras.Model(both, joined), *head, layers.Dense(classes, activation="softmax")]


class VarCNN:
    """Bhat et al., PoPETs 2019: the mean of a network on directions and one on gaps."""

    def __init__(self, settings: Settings) -> None:
        self.halves = []
        for name in "directions", "gaps":
            folder = settings.folder and settings.folder / name
            self.halves.append(_DilatedResNet(replace(settings, folder=folder), name == "gaps"))
        self.settings = settings

    def fit(self, traces: Sequence[Trace], labels: Ints) -> None:
        for half in self.halves:
            half.train(traces, labels)
        keep(self, self.settings)

    def predict(self, traces: Sequence[Trace]) -> Floats:
        return np.asarray(np.mean([half.predict(traces) for half in self.halves], axis=0))
