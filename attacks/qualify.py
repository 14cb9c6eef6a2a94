"""Does a host keep its rate of cover, and hide its load, as seen from another machine?

Cells are captured in windows, with the host idle and loaded in random order. The two machines'
clocks drift, so timing is judged by the gaps between batches, which should be whole epochs.
"""

import math
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacer.base.errors import PacerError
from pacer.base.units import format_rate

from . import formats
from .formats import capture
from .ranktests import rank_p_value, rank_test
from .recording.tap import Tap
from .trace import Floats

MEASURES = ("rate", "median error", "99th percentile of error", "share off the grid")
RATE_TOLERANCE = 0.01
GRID_TOLERANCE, OFF_GRID_MAX = 1 / 8, 0.01  # of an epoch, and of the batches
ALPHA = 0.01
FRAME_OVERHEAD = 90  # bytes on the wire beside a cell, at most
LEAD_IN = 1.0  # seconds for the load to begin, and for tcpdump
LEAST_BATCHES = 20


@dataclass(frozen=True)
class Promise:
    rate: int  # bits a second, in full cells
    cell: int
    epoch: float
    link: int  # bits a second


@dataclass(frozen=True)
class Verdict:
    word: str  # passed, failed or inconclusive
    lines: list[str]


def measure(times: Floats, promise: Promise) -> list[float]:
    """One window's MEASURES, from when its full cells came."""
    frame = 8 * (promise.cell + FRAME_OVERHEAD) / promise.link
    firsts = np.flatnonzero(np.diff(times) > min(1.5 * frame, promise.epoch / 2)) + 1
    if len(firsts) < LEAST_BATCHES:
        raise PacerError(
            f"a window had {len(times)} full cells in {len(firsts)} batches, which is too few;"
            " check that the tunnel is up under cover, and --cell, --link and --interface"
        )
    gaps = np.diff(times[firsts])
    errors = np.abs(gaps - np.maximum(np.round(gaps / promise.epoch), 1) * promise.epoch)
    rate = 8 * promise.cell * (firsts[-1] - firsts[0]) / gaps.sum()
    off_grid = np.mean(errors > GRID_TOLERANCE * promise.epoch)
    return [float(each) for each in (rate, *np.percentile(errors, [50, 99]), off_grid)]


def _capture(server: formats.End, interface: str, cell: int, seconds: float) -> Floats:
    wanted = f"udp and src host {server.address} and src port {server.port}"
    with tempfile.TemporaryDirectory() as folder, Tap(interface, wanted, Path(folder)) as tap:
        start = time.time_ns()
        time.sleep(seconds)
        [data] = tap.cut([(start, time.time_ns())])
    if data is None:
        return np.empty(0)
    trace = capture.read(data, "the capture", formats.CaptureOptions(server=server, cell_size=cell))
    return trace.times[np.abs(trace.sizes) > cell]


def observe(
    server: formats.End,
    interface: str,
    promise: Promise,
    load: Sequence[str] | None,
    seconds: float,
) -> list[float]:
    """One window. `load` is a command in which {seconds} says how long it must go on."""
    lasting = math.ceil(seconds + 2 * LEAD_IN)
    words = [word.replace("{seconds}", str(lasting)) for word in load or ["sleep", "{seconds}"]]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=quiet, stdout=quiet) as process:
        try:
            time.sleep(LEAD_IN)
            if process.poll() is not None:
                raise PacerError("--load ended at once; it must keep the host busy for {seconds}")
            times = _capture(server, interface, promise.cell, seconds)
            process.wait(lasting + 30)
        except subprocess.TimeoutExpired:
            raise PacerError("--load did not end; it must stop after {seconds}") from None
        finally:
            process.kill()
    return measure(times, promise)


def judge(table: Floats, loaded: Sequence[int], promise: Promise) -> Verdict:
    """`table` has a row of MEASURES for each window, and `loaded` a 0 or a 1."""
    labels = np.array(loaded)
    lines = [
        f"{'':<8}{'least rate':>12}{'median error':>16}{'99th percentile':>18}{'off the grid':>15}"
    ]
    for label, name in enumerate(("idle", "loaded")):
        rows = table[labels == label]
        middle, high = np.median(rows[:, 1:3], axis=0) * 1e6
        least, off = format_rate(rows[:, 0].min()), rows[:, 3].mean()
        lines.append(f"{name:<8}{least:>12}{middle:>13.2f} us{high:>15.2f} us{off:>15.2%}")

    faults = []
    if table[:, 0].min() < (1 - RATE_TOLERANCE) * promise.rate:
        faults.append(f"the rate fell over 1% short of {format_rate(promise.rate)}")
    if table[:, 3].mean() > OFF_GRID_MAX:
        faults.append("over 1% of batches came off the grid, by the host or by the capture's clock")
    threshold = ALPHA / len(MEASURES)
    p_values = rank_test(table, labels, np.random.default_rng(0))[0]
    for name, p_value in zip(MEASURES, p_values, strict=True):
        if p_value < threshold:
            faults.append(f"the host's load shows in the {name} (p = {p_value:.1g})")
    if faults:
        return Verdict("failed", [*lines, *(f"failed: {fault}" for fault in faults)])
    if rank_p_value(np.zeros(1), *np.bincount(labels).tolist())[0] >= threshold:
        return Verdict("inconclusive", [*lines, "inconclusive: too few --windows to show a leak"])
    return Verdict("passed", [*lines, "passed: the rate holds, and the load does not show"])
