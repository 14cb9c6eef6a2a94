"""Traces of several pages that load at once. The attack must name each of them.

A model is trained on each trace once for each of its labels, so any model will do.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics

from pacer.base.errors import InputError

from . import models, splits, summary
from .audit import FORMAT, INCONCLUSIVE, LEAK
from .models import Settings
from .omissions import Omission
from .trace import TAB_SEPARATOR, Dataset, Floats, Ints
from .training import train_and_score

Marks = NDArray[np.bool_]  # traces × labels
SHOWN_LABELS = 20


@dataclass(frozen=True)
class LabelScore:
    """A trace with k tabs gets the model's first k guesses."""

    label: str
    tested: int
    auc: float
    average_precision: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Result:
    model: str
    tested: int
    precision_at: dict[int, float]  # the share of the first k guesses that are right
    mean_precision_at: dict[int, float]  # the mean of those up to k
    auc: float  # the mean over labels
    p_value: float  # of the best label, corrected
    by_label: list[LabelScore]


@dataclass(frozen=True)
class Audit:
    """It has no tests of single packets, so it never clears a set."""

    verdict: str
    classifiers: list[Result]
    left_out: list[Omission]

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "multi_tab": True, **asdict(self)}


def score(model: str, truth: Marks, odds: Floats, names: Sequence[str], tries: int = 1) -> Result:
    order = np.argsort(-odds, axis=1, kind="stable")
    depths = np.arange(1, truth.sum(axis=1).max() + 1)
    hits = np.take_along_axis(truth, order, axis=1)[:, : len(depths)].mean(axis=0)
    precision = hits.cumsum() / depths
    guessed = np.argsort(order, axis=1) < truth.sum(axis=1, keepdims=True)
    by_label, p_value = [], 1.0
    for name, has, scores, guess in zip(names, truth.T, odds.T, guessed.T, strict=True):
        if has.all() or not has.any():
            continue
        test = stats.mannwhitneyu(scores[has], scores[~has], alternative="greater")
        # The approximation raises false alarms on a handful of traces.
        if min(has.sum(), (~has).sum()) >= 5:
            p_value = min(p_value, float(test.pvalue) * len(names) * tries)
        right = int((has & guess).sum())
        by_label.append(
            LabelScore(
                label=name,
                tested=int(has.sum()),
                auc=float(test.statistic / has.sum() / (~has).sum()),
                average_precision=float(metrics.average_precision_score(has, scores)),
                precision=right / max(int(guess.sum()), 1),
                recall=right / int(has.sum()),
            )
        )
    if not by_label:
        raise InputError(
            "all tested traces have the same tabs, so no label can be scored; add more"
        )
    return Result(
        model=model,
        tested=len(truth),
        precision_at=dict(enumerate(precision.tolist(), 1)),
        mean_precision_at=dict(enumerate((precision.cumsum() / depths).tolist(), 1)),
        auc=float(np.mean([each.auc for each in by_label])),
        p_value=p_value,
        by_label=by_label,
    )


def _by_tab(dataset: Dataset) -> tuple[Dataset, Ints]:
    """Each trace once for each of its labels, and the index that each had."""
    tabs = [dataset.names[label].split(TAB_SEPARATOR) for label in dataset.labels]
    owner = np.repeat(np.arange(len(dataset)), list(map(len, tabs)))
    single = Dataset.of((tab, dataset.traces[at]) for at, own in enumerate(tabs) for tab in own)
    origins = [dataset.origins[at] for at in owner] if dataset.origins else []
    return replace(single, origins=origins), owner


def audit(dataset: Dataset, model_names: Sequence[str], settings: Settings, alpha: float) -> Audit:
    dataset, rng = dataset.canonical(), np.random.default_rng(settings.seed)
    single, owner = _by_tab(dataset)
    truth = np.zeros((len(dataset), len(single.names)), bool)
    truth[owner, single.labels] = True
    # Most sets of tabs occur once, so the split ignores labels.
    ((_, tested),) = splits.of(replace(dataset, labels=dataset.labels * 0), 1, rng)
    train, test = (
        rng.permutation(np.flatnonzero(np.isin(owner, tested, invert=side)))
        for side in (True, False)
    )
    if len(absent := np.setdiff1d(single.labels, single.labels[train])):
        raise InputError(f"label {single.names[absent[0]]} has no traces to train on; add more")
    traces, rows = np.unique(owner[test], return_index=True)
    results = []
    for name in model_names:
        odds = train_and_score(name, models.find(name), settings, single, train, test)
        results.append(score(name, truth[traces], odds[rows], single.names, len(model_names)))
    verdict = LEAK if any(result.p_value <= alpha for result in results) else INCONCLUSIVE
    return Audit(verdict, results, dataset.left_out.listed())


def text(audit: Audit) -> str:
    parts = [f"Verdict: {audit.verdict}"]
    for result in audit.classifiers:
        tabs = max(result.precision_at)
        plain, mean = result.precision_at[tabs], result.mean_precision_at[tabs]
        parts.append(
            f"{result.model}, on {result.tested:,} traces of up to {tabs} tabs: precision at {tabs}"
            f" is {plain:.1%}, mean precision {mean:.1%}, AUC {result.auc:.3f},"
            f" p {summary.probability(result.p_value)}."
        )
        table = [["Label", "Tested", "AUC", "Average precision", "Precision", "Recall"]] + [
            [each.label, str(each.tested), f"{each.auc:.3f}"]
            + list(map(summary.percent, (each.average_precision, each.precision, each.recall)))
            for each in sorted(result.by_label, key=lambda each: -each.auc)[:SHOWN_LABELS]
        ]
        more = f"\n--json has all {len(result.by_label):,} labels."
        parts.append(summary.aligned(table) + more * (len(result.by_label) > SHOWN_LABELS))
    return "\n\n".join([*parts, *map(str, audit.left_out)])
