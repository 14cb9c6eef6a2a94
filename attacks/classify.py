"""Train a classifier, and score it on traces that it never saw."""

from dataclasses import dataclass
from math import comb, factorial, perm

import numpy as np
from scipy import stats

from pacer.base.errors import PacerError

from .models import Factory, Settings
from .ranktests import POWER
from .trace import Dataset, Floats, Ints

TEST_SHARE = 0.3
EXACT_UP_TO = 600
THRESHOLDS = (0.0, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]  # 95%, Clopper-Pearson
    p_value: float  # of so many hits, if traces told nothing of their labels


@dataclass(frozen=True)
class OpenWorldPoint:
    """Guesses of a monitored label count as alarms when their probability reaches `threshold`."""

    threshold: float
    precision: float | None
    recall: float
    false_positive_rate: float


@dataclass(frozen=True)
class Classification:
    model: str
    trained: int
    tested: int
    chance: float
    score: Score
    shuffled: Score | None
    confusion: list[list[int]]  # rows are true labels
    open_world: list[OpenWorldPoint] | None
    planted: Score | None = None  # the positive control, if it was needed


def split(labels: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Indices for training and for testing, with the same share of each label, in random order."""
    tested = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        tested[members[: max(1, round(len(members) * TEST_SHARE))]] = True
    return rng.permutation(np.flatnonzero(~tested)), rng.permutation(np.flatnonzero(tested))


def _exact_tail(truth: Ints, guesses: Ints, hits: int) -> float:
    """P(at least so many hits) when the true labels are dealt at random, by rook polynomials."""
    rooks = np.ones(1, object)
    for label in np.unique(guesses):
        rows, columns = int((truth == label).sum()), int((guesses == label).sum())
        block = [comb(rows, j) * perm(columns, j) for j in range(min(rows, columns) + 1)]
        rooks = np.convolve(rooks, np.array(block, object))
    deals: int = sum(
        (-1) ** (j - hits) * comb(j - 1, hits - 1) * rooks[j] * factorial(len(truth) - j)
        for j in range(hits, len(rooks))
    )
    return deals / factorial(len(truth))


def score(truth: Ints, guesses: Ints) -> Score:
    """Accuracy, against the hits that the same guesses would get on shuffled test labels."""
    count, hits = len(truth), int((truth == guesses).sum())
    if hits == 0:
        p_value = 1.0
    elif count <= EXACT_UP_TO:
        p_value = _exact_tail(truth, guesses, hits)
    else:
        # One hit less covers what the binomial lacks in the tail at these sizes.
        expected = np.bincount(truth, minlength=guesses.max() + 1)[guesses].mean() / count
        p_value = float(stats.binom.sf(hits - 2, count, expected))
    interval = stats.binomtest(hits, count).proportion_ci(0.95)
    return Score(hits / count, (float(interval.low), float(interval.high)), p_value)


def smallest_accuracy(tested: int, chance: float, alpha: float) -> float | None:
    """About the lowest true accuracy that would be significant at POWER, if any would."""
    hits = np.arange(1, tested + 1)
    enough = hits[stats.binom.sf(hits - 2, tested, chance) <= alpha]
    return float(stats.beta.ppf(POWER, enough[0], tested - enough[0] + 1)) if len(enough) else None


def open_world(truth: Ints, odds: Floats, unmonitored: int) -> list[OpenWorldPoint]:
    """An alarm is right only if it names the right label."""
    guesses, monitored = odds.argmax(axis=1), truth != unmonitored
    points = []
    for threshold in THRESHOLDS:
        alarms = (guesses != unmonitored) & (odds.max(axis=1) >= threshold)
        right = int((alarms & (guesses == truth)).sum())
        precision = right / int(alarms.sum()) if alarms.any() else None
        recall = right / int(monitored.sum())
        points.append(
            OpenWorldPoint(threshold, precision, recall, alarms[~monitored].mean().item())
        )
    return points


def classify(
    dataset: Dataset, name: str, factory: Factory, settings: Settings, control: bool = True
) -> Classification:
    rng = np.random.default_rng(settings.seed)
    classes = len(dataset.names)

    def trial(labels: Ints) -> tuple[Ints, Floats]:
        if (held_out := dataset.held_out) is None:
            train, test = split(labels, rng)
        else:
            train, test = rng.permutation(np.flatnonzero(~held_out)), np.flatnonzero(held_out)
        model = factory(settings)
        model.fit([dataset.traces[index] for index in train], labels[train])
        odds = np.asarray(model.predict([dataset.traces[index] for index in test]))
        if odds.shape != (len(test), classes) or not np.isfinite(odds).all():
            raise PacerError(
                f"model {name}: predict() must return {len(test)} × {classes} finite"
                f" probabilities, and returned an array of shape {odds.shape}"
            )
        return labels[test], odds

    truth, odds = trial(dataset.labels)
    guesses = odds.argmax(axis=1)
    confusion = np.bincount(truth * classes + guesses, minlength=classes * classes)
    shuffled = None
    if control:
        false_truth, false_odds = trial(rng.permutation(dataset.labels))
        shuffled = score(false_truth, false_odds.argmax(axis=1))
    unmonitored = dataset.unmonitored
    return Classification(
        model=name,
        trained=len(dataset) - len(truth),
        tested=len(truth),
        chance=float(np.bincount(truth).max() / len(truth)),
        score=score(truth, guesses),
        shuffled=shuffled,
        confusion=confusion.reshape(classes, classes).tolist(),
        open_world=None if unmonitored is None else open_world(truth, odds, unmonitored),
    )
