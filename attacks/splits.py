"""Which traces train a classifier, and which test it."""

import numpy as np

from pacer.base.errors import InputError

from .trace import Dataset, Ints

TEST_SHARE = 0.3


def split(labels: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Indices for training and for testing, with the same share of each label, in random order."""
    tested = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        tested[members[: max(1, round(len(members) * TEST_SHARE))]] = True
    return rng.permutation(np.flatnonzero(~tested)), rng.permutation(np.flatnonzero(tested))


def check(dataset: Dataset, folds: int) -> None:
    if (held_out := dataset.held_out) is None:
        if folds > (fewest := dataset.counts.min()):
            label = dataset.names[dataset.counts.argmin()]
            raise InputError(
                f"--folds {folds}: label {label!r} has only {fewest} traces; use fewer"
            )
        return
    if folds > 1:
        raise InputError("--folds makes its own splits, and these traces come with one; omit it")
    for side, chosen in ("training", ~held_out), ("testing", held_out):
        if len(absent := np.setdiff1d(dataset.labels, dataset.labels[chosen])):
            example = dataset.origins[int(np.argmax(dataset.labels == absent[0]))].file
            raise InputError(
                f"{example}: its label {dataset.names[absent[0]]!r} has no traces for {side};"
                " give both sets the same labels, spelled alike"
            )


def of(dataset: Dataset, folds: int, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
    """The set's own split, or else `folds` that test each trace once, or else a random one."""
    if (held_out := dataset.held_out) is not None:
        tested = [held_out]
    elif folds > 1:
        order = rng.permutation(len(dataset))
        place = np.argsort(order[np.argsort(dataset.labels[order], kind="stable")])
        tested = [place % folds == fold for fold in range(folds)]
    else:
        return [split(dataset.labels, rng)]
    # In random order, or a model could read the labels from it.
    return [
        (rng.permutation(np.flatnonzero(~each)), rng.permutation(np.flatnonzero(each)))
        for each in tested
    ]


def shuffled(dataset: Dataset, rng: np.random.Generator) -> Ints:
    """The labels dealt at random, within each side of the set's own split."""
    labels, held_out = dataset.labels.copy(), dataset.held_out
    for side in [np.ones(len(labels), bool)] if held_out is None else [held_out, ~held_out]:
        labels[side] = rng.permutation(labels[side])
    return labels
