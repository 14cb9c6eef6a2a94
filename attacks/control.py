"""The positive control: a classifier's failure counts only if it finds a leak that is planted."""

import numpy as np

from .trace import Dataset, Trace

FEWEST, FEWEST_A_LABEL, MOST = 100, 10, 2000  # traces
# A model that guesses passes once in so many controls.
PASS = 1e-3
BURSTS, RUN = 5, 8


def planted(dataset: Dataset, seed: int) -> Dataset:
    """Traces of the set, drawn at random, with packets added that tell their new labels.

    Their number, directions, sizes and times all differ, so any kind of feature can see them.
    """
    rng = np.random.default_rng(seed)
    classes = len(dataset.names)
    each = max(min(max(len(dataset), FEWEST), MOST) // classes, FEWEST_A_LABEL)
    drawn = [dataset.traces[index] for index in rng.integers(len(dataset), size=each * classes)]
    length = float(np.median([len(trace) for trace in drawn]))
    duration = float(np.median([trace.duration for trace in drawn]))
    largest = max(int(np.abs(trace.sizes).max()) for trace in drawn)

    traces = []
    for label, share in enumerate(np.linspace(0.2, 1, classes)):
        count = round(share * (2 * length + 100))
        starts = np.append(0, rng.random(BURSTS - 1)) * duration * (1 + share)
        times = rng.choice(starts, count) + rng.random(count) * duration / 50
        upward = rng.random(count // RUN + 1) < 0.9 * share
        sizes = np.repeat(2 * upward - 1, RUN)[:count] * max(round(share * largest), 1)
        traces += [
            Trace.of(np.append(np.sort(times), trace.times), np.append(sizes, trace.sizes))
            for trace in drawn[label * each : (label + 1) * each]
        ]
    return Dataset(traces, np.repeat(np.arange(classes), each), dataset.names)
