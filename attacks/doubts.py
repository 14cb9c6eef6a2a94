"""Reasons not to clear a set in which no leak was found: it may lie in what was not tested."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from .compare import compare
from .formats.layout import held_out
from .ranktests import share_test
from .trace import Dataset, Trace

FEWEST_TO_TEST = 5
FEWEST_TO_CLEAR = 10


def usable(dataset: Dataset) -> Dataset:
    """Without the labels that have too few traces to split and to test."""
    return dataset.select(np.flatnonzero(dataset.counts[dataset.labels] >= FEWEST_TO_TEST))


def of_size(dataset: Dataset) -> Iterator[str]:
    counts = dict.fromkeys(dataset.left_out.traces, 0) | dataset.count_of
    label = min(counts, key=counts.__getitem__)
    if counts[label] < FEWEST_TO_CLEAR:
        yield (
            f"label {label!r} has only {counts[label]} traces;"
            f" every label needs {FEWEST_TO_CLEAR}, and 30 are better"
        )


def _differ(dataset: Dataset, seed: int, alpha: float) -> bool:
    dataset = usable(dataset)
    if len(dataset.names) < 2:
        return False
    found = compare(dataset, seed)
    return any(family.significant(alpha / 2) for family in (found.totals, found.packets))


def _of_lost_traces(dataset: Dataset, alpha: float) -> Iterator[str]:
    lost = dataset.left_out.traces
    tried = Counter(dataset.count_of) + lost
    marks = np.concatenate([np.arange(count) < lost[label] for label, count in tried.items()])
    p_values = share_test(marks, np.repeat(np.arange(len(tried)), list(tried.values())))
    if p_values.min() * len(tried) <= alpha:
        label = list(tried)[p_values.argmin()]
        yield (
            f"{lost[label]} of {tried[label]} traces of label {label!r} were left out, which is"
            " more than its share; if those visits were silent, that is a leak"
        )


def of_reading(dataset: Dataset, seed: int, alpha: float) -> Iterator[str]:
    """Test what the reading left out, and the other labels that the paths could have meant."""
    yield from _of_lost_traces(dataset, alpha)
    if not dataset.origins:
        return
    if others := dataset.left_out.packets:
        traces = [others.get(origin.file) or Trace.of([], []) for origin in dataset.origins]
        if _differ(Dataset(traces, dataset.labels, dataset.names), seed, alpha):
            yield (
                "the packets that were left out as other hosts' tell the labels apart;"
                " give --client once for each of the client's addresses"
            )
    levels = dataset.origins[0].other_labels
    for level in levels:
        labels = [origin.other_labels.get(level, "") for origin in dataset.origins]
        # With names like a/a-1, another level only repeats the labels.
        repeated = len(set(zip(labels, dataset.labels, strict=True)))
        if not repeated == len(set(labels)) == len(dataset.names) and _differ(
            Dataset.of(zip(labels, dataset.traces, strict=True)), seed, alpha / len(levels)
        ):
            yield (
                f"the traces differ by another part of their paths, such as {labels[0]!r}; give"
                f" --label-from {level} if that is the label, or else --label-from 1"
            )
    if levels and all(held_out(name) is not None for name in dataset.names):
        yield (
            f"the labels are {' and '.join(dataset.names)}, which sound like a split; put a folder"
            " for each label in them, or give --label-from 1 if they are the labels"
        )
