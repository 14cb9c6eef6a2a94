"""Train a classifier, and score it on traces that it never saw."""

from dataclasses import dataclass, field, replace
from math import comb, factorial, perm

import numpy as np
from scipy import stats

from . import measures, splits
from .measures import THRESHOLDS as THRESHOLDS
from .measures import Measures
from .measures import OpenWorldPoint as OpenWorldPoint
from .measures import open_world as open_world
from .models import Factory, Settings
from .ranktests import POWER
from .splits import TEST_SHARE as TEST_SHARE
from .splits import split as split
from .trace import Dataset, Floats, Ints
from .training import train_and_score

EXACT_UP_TO = 600


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]  # 95%, Clopper-Pearson
    p_value: float  # of so many hits, if traces told nothing of their labels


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
    folds: list[float] = field(default_factory=list)  # the accuracy in each
    measures: Measures | None = None
    # The labels of the tested traces, and the model's probabilities. They stay out of the JSON.
    scores: tuple[Ints, Floats] | None = field(default=None, repr=False, compare=False)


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


def _pooled(folds: list[tuple[Ints, Floats]]) -> Score:
    """Folds train on each other's test traces, so only each one's own p-value is exact."""
    scores = [score(truth, odds.argmax(axis=1)) for truth, odds in folds]
    if len(folds) == 1:
        return scores[0]
    truth, odds = map(np.concatenate, zip(*folds, strict=True))
    p_value = min(min(each.p_value for each in scores) * len(folds), 1)
    return replace(score(truth, odds.argmax(axis=1)), p_value=p_value)


def classify(
    dataset: Dataset,
    name: str,
    factory: Factory,
    settings: Settings,
    control: bool = True,
    folds: int = 1,
    purpose: str = "",
) -> Classification:
    """`control` repeats it all with shuffled labels. `purpose` names the folders that are saved."""
    rng = np.random.default_rng(settings.seed)
    classes = len(dataset.names)

    def trial(labels: Ints, purpose: str) -> list[tuple[Ints, Floats]]:
        scored, relabelled = [], replace(dataset, labels=labels)
        for fold, (train, test) in enumerate(splits.of(relabelled, folds, rng), 1):
            title = " ".join(filter(None, [purpose, f"fold {fold}" * (folds > 1)]))
            odds = train_and_score(name, factory, settings, relabelled, train, test, title)
            scored.append((labels[test], odds))
        return scored

    scored = trial(dataset.labels, purpose)
    truth, odds = map(np.concatenate, zip(*scored, strict=True))
    confusion = np.bincount(truth * classes + odds.argmax(axis=1), minlength=classes * classes)
    unmonitored = dataset.unmonitored
    return Classification(
        model=name,
        trained=len(dataset) - len(scored[0][0]),
        tested=len(truth),
        chance=float(np.bincount(truth).max() / len(truth)),
        score=_pooled(scored),
        shuffled=_pooled(trial(splits.shuffled(dataset, rng), "shuffled")) if control else None,
        confusion=confusion.reshape(classes, classes).tolist(),
        open_world=None if unmonitored is None else open_world(truth, odds, unmonitored),
        folds=[float(np.mean(each.argmax(axis=1) == labels)) for labels, each in scored],
        measures=measures.of(truth, odds, dataset.names, unmonitored),
        scores=(truth, odds),
    )
