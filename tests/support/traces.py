"""Made-up traces with a known shape, and a way to run `pacer` commands on them."""

import json

import numpy as np

from pacer.attacks.trace import Dataset, Trace
from pacer.main import main

CELL = 1468
JITTER = 8e-6


def exchange(rng, jitter=JITTER):
    """Times and sizes of 4 cells up and 72 down, a millisecond apart, as a noisy host sends them.

    Besides its jitter, one cell in 50 meets a stall of up to 300 µs.
    """
    times = np.concatenate([np.arange(4) * 1e-3, 12e-3 + np.arange(72) * 1e-3])
    if jitter:
        times += rng.normal(0, jitter, 76) + (rng.random(76) < 0.02) * rng.uniform(0, 3e-4, 76)
    return times, np.array([CELL] * 4 + [-CELL] * 72)


def shaped(seed=0, labels=4, each=30, plant=None, jitter=JITTER):
    """One shape for all labels, except that `plant(times, sizes, rng)` changes those of label 1."""
    rng = np.random.default_rng(seed)
    pairs = []
    for label in list(range(labels)) * each:
        times, sizes = exchange(rng, jitter)
        if plant and label == 1:
            times, sizes = plant(times, sizes, rng)
        pairs.append((f"page{label}", Trace.of(times, sizes)))
    return Dataset.of(pairs)


def unshaped(seed=0, labels=4, each=20):
    """Pages of five objects each, whose sizes tell the label."""
    rng = np.random.default_rng(seed)
    pairs = []
    for label in range(labels):
        objects = np.random.default_rng(label).integers(3, 40, 5)
        for _ in range(each):
            times, sizes, now = [], [], 0.0
            for packets in objects + rng.integers(0, 2, 5):
                times += [now, *(now + 0.02 + np.arange(packets) * 4e-3)]
                sizes += [300] + [-1500] * packets
                now = times[-1] + rng.uniform(0.02, 0.03)
            pairs.append((f"page{label}", Trace.of(times, sizes)))
    return Dataset.of(pairs)


def run(capsys, *words):
    """The exit status, output (parsed, with --json) and errors of a command."""
    status = main([str(word) for word in words])
    out, err = capsys.readouterr()
    return status, json.loads(out) if "--json" in words and out else out, err
