"""What papers report of a classifier, from its probabilities for traces that it never saw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from .trace import Floats, Ints

THRESHOLDS = (0.0, 0.3, 0.5, 0.7, 0.9)
CURVE_POINTS = 200
TOP = (1, 2, 3, 5, 10)
PAIRS = 10


@dataclass(frozen=True)
class OpenWorldPoint:
    """Guesses of a monitored label count as alarms when their probability reaches `threshold`."""

    threshold: float
    precision: float | None
    recall: float
    false_positive_rate: float


@dataclass(frozen=True)
class LabelScore:
    label: str
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Pair:
    """How often the model is right if it must choose between just these two. Chance is half."""

    labels: tuple[str, str]
    accuracy: float


@dataclass(frozen=True)
class Measures:
    top: dict[int, float]  # the share of traces whose label is among the first so many guesses
    f1: float  # the mean over labels
    by_label: list[LabelScore]
    easiest_pairs: list[Pair]
    hardest_pairs: list[Pair]
    curve: list[OpenWorldPoint] | None  # of precision and recall, by rising threshold


def open_world(
    truth: Ints, odds: Floats, unmonitored: int, thresholds: Iterable[float] = THRESHOLDS
) -> list[OpenWorldPoint]:
    """An alarm is right only if it names the right label."""
    guesses, sureness, monitored = odds.argmax(axis=1), odds.max(axis=1), truth != unmonitored
    points = []
    for threshold in thresholds:
        alarms = (guesses != unmonitored) & (sureness >= threshold)
        right = int((alarms & (guesses == truth)).sum())
        precision = right / int(alarms.sum()) if alarms.any() else None
        recall = right / int(monitored.sum())
        points.append(
            OpenWorldPoint(threshold, precision, recall, alarms[~monitored].mean().item())
        )
    return points


def _pairs(truth: Ints, odds: Floats, names: Sequence[str]) -> tuple[list[Pair], list[Pair]]:
    wins = np.zeros((len(names), len(names)))
    for label in np.unique(truth):
        rows = odds[truth == label]
        wins[label] = (np.sign(rows[:, [label]] - rows).mean(axis=0) + 1) / 2
    first, second = np.triu_indices(len(names), 1)
    accuracy = (wins[first, second] + wins[second, first]) / 2

    def listed(order: Ints) -> list[Pair]:
        return [
            Pair((names[first[n]], names[second[n]]), float(accuracy[n])) for n in order[:PAIRS]
        ]

    return listed(np.argsort(-accuracy, kind="stable")), listed(np.argsort(accuracy, kind="stable"))


def of(truth: Ints, odds: Floats, names: Sequence[str], unmonitored: int | None) -> Measures:
    # Ties go to the first label, as they do for the guess.
    ranks = (np.argsort(-odds, axis=1, kind="stable") == truth[:, None]).argmax(axis=1)
    *columns, _ = metrics.precision_recall_fscore_support(
        truth, odds.argmax(axis=1), labels=range(len(names)), zero_division=0
    )
    curve = None
    if unmonitored is not None:
        steps = np.quantile(odds.max(axis=1), np.linspace(0, 1, CURVE_POINTS), method="lower")
        curve = open_world(truth, odds, unmonitored, np.unique(steps).tolist())
    easiest, hardest = _pairs(truth, odds, names)
    return Measures(
        top={k: float(np.mean(ranks < k)) for k in TOP if k < len(names)},
        f1=float(columns[2].mean()),
        by_label=[LabelScore(*row) for row in zip(names, *np.array(columns).tolist(), strict=True)],
        easiest_pairs=easiest,
        hardest_pairs=hardest,
        curve=curve,
    )
