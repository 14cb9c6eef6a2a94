"""Runs four tunnels side by side, and judges what they used."""

import argparse
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .pair import Pair

ROUND = 50  # seconds of load
# Pages stay resident once touched, so a busier moment than any before may add a few.
GROWTH_KB = 2048
FAULTS = ("peer_faults", "ring_faults", "memory_resets", "flows_refused", "connections_refused")


def soak(pair, until):
    for number in itertools.count():
        pair.run_round(number, ROUND)
        print(
            f"{pair.name}: round {number + 1}, {pair.samples[-1]}, {dict(pair.tally)}", flush=True
        )
        if pair.faults or time.monotonic() > until:
            return


def judge(pair):
    """Print a pair's figures, and yield what is wrong with them."""
    counters, tally = pair.survivor.counters(), pair.tally
    warm, last = pair.samples[len(pair.samples) // 4], pair.samples[-1]
    print(
        f"{pair.name}: {tally['connections']:,} connections, {tally['bytes'] / 1e6:.0f} MB, "
        f"{tally['restarts']} restarts, {tally['cut']} streams cut\n"
        f"  the other end: {counters['rekeys']:,} rekeys, "
        f"{counters['retransmissions']:,} retransmissions\n"
        f"  from a quarter of the way to the end: memory {warm.memory_kb:,} to "
        f"{last.memory_kb:,} kB, descriptors {warm.descriptors} to {last.descriptors}"
    )
    yield from pair.faults
    if last.memory_kb > warm.memory_kb + GROWTH_KB:
        yield "memory grew"
    if last.descriptors > warm.descriptors:
        yield "descriptors grew"
    yield from (f"{name} is {counters[name]}" for name in FAULTS if counters[name])
    if not (counters["rekeys"] and tally["cut"]):
        yield "no key changed, or no stream was cut, so the run shows too little"


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        pairs = [
            stack.enter_context(Pair(Path(folder, f"{mode}-{end}"), mode, end))
            for mode, end in itertools.product(("exchanges", "cover"), ("server", "client"))
        ]
        for pair in pairs:
            pair.start()
        until = time.monotonic() + 60 * args.minutes
        with ThreadPoolExecutor(len(pairs)) as pool:
            list(pool.map(soak, pairs, itertools.repeat(until)))
        faults = [f"FAILED: {pair.name}: {fault}" for pair in pairs for fault in judge(pair)]
    print("\n".join(faults) or "Passed.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
