"""pacer calibrate"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from math import ceil

from .. import abi
from ..base.errors import EXIT_DONE, EXIT_FAILED, InputError
from ..base.log import say
from ..base.units import MS, SECOND, US, argument, format_time, parse_rate, time_within, whole
from ..config.schedule import parse_cell
from ..runtime import meter

BATCHES = (16, 32, 64, 128, 256, 512, 1024, 2048)
EPOCH_MAX = 100 * MS
EPOCHS_MAX = 1_000_000  # for one batch size
GUARD_SHARE = 0.6  # hypaced's stock cap
BUSY_SHARE = 0.9
MARGIN = 1.1
SPARE_CELLS = 4  # short cells and retransmissions share the budget with the rate

# Takes a CPU, and streams through more memory than the caches hold, until its parent has gone.
LOAD = """
import os, sys
source, target = bytearray(64 << 20), bytearray(64 << 20)
while os.getppid() == int(sys.argv[1]):
    target[:] = source
"""


@dataclass(frozen=True)
class Trial:
    cells: int
    median_ns: int  # from the cutoff until the batch is ready, waking included
    guard_ns: int  # the same, at the chosen percentile and with a margin
    worst_ns: int
    after_ns: int  # sending and releasing

    @property
    def least_epoch_ns(self) -> int:
        return ceil(max(self.guard_ns / GUARD_SHARE, (self.guard_ns + self.after_ns) / BUSY_SHARE))


def _percentile(text: str) -> float:
    if not 50 <= (value := float(text.removesuffix("%"))) <= 100:
        raise ValueError(f"{text!r} is out of range; choose from 50 to 100")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(
        flag: str, parse: Callable[[str], object], stock: object, metavar: str, text: str
    ) -> None:
        parser.add_argument(flag, type=argument(parse), default=stock, metavar=metavar, help=text)

    cpus = len(os.sched_getaffinity(0))
    option("--epoch", time_within(50 * US, EPOCH_MAX), MS, "TIME", "to fit in (default: 1ms)")
    option("--rate", parse_rate, None, "RATE", "to carry (default: the most that fits)")
    option("--cell", parse_cell, abi.CELL_STOCK, "BYTES", "(default: 1440)")
    option("--percentile", _percentile, 99.9, "P", "of batches to be on time (default: 99.9)")
    lasting = time_within(10 * MS, 3600 * SECOND)
    option("--time", lasting, 3 * SECOND, "TIME", "for each batch size (default: 3s)")
    option("--load", whole(0, 1024), cpus, "N", "busy processes beside it (default: one a CPU)")
    option("--cpu", whole(0, 1023), None, "N", "measure on this CPU")
    option("--priority", whole(0, 99), 0, "N", "real-time priority (default: none)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.epilog = "Exits with 1 if the epoch is too short, and then says which would do."


@contextmanager
def _load(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            process = subprocess.Popen([sys.executable, "-ISc", LOAD, str(os.getpid())])
            stack.enter_context(process)
            stack.callback(process.kill)
        yield


def _round_up(ns: float, step: int) -> int:
    return ceil(ns / step) * step


def _try(args: argparse.Namespace, cells: int) -> tuple[Trial, meter.Reading]:
    """Each epoch receives a full batch, and sends one."""
    reading = meter.measure(
        cell=args.cell,
        cells=cells,
        both=1,
        epochs=min(max(args.time // args.epoch, 10), EPOCHS_MAX),
        pause_us=args.epoch // US,
        priority=args.priority,
        cpu=args.cpu,
    )
    before = reading.total("server_wake", "server_read", "server_prepare")
    after = reading.total("server_send", "server_finish")
    share = args.percentile / 100
    guard = _round_up(MARGIN * meter.quantile(before, share), 5 * US)
    median = meter.quantile(before, 0.5)
    return Trial(cells, median, guard, max(before), meter.quantile(after, share)), reading


def _batches(args: argparse.Namespace) -> tuple[int, ...]:
    if not args.rate:
        return BATCHES
    cells = ceil(args.rate * args.epoch / (8 * args.cell * SECOND))
    if cells > BATCHES[-1]:
        raise InputError(
            f"that rate takes {cells:,} cells an epoch, and at most {BATCHES[-1]:,} are tried; "
            "lower --rate or --epoch"
        )
    return (cells,)


def _mbit(args: argparse.Namespace, cells: int) -> float:
    return float(cells * args.cell * 8 * 1000 / args.epoch)


def _print_trial(args: argparse.Namespace, trial: Trial) -> None:
    times = (trial.median_ns, trial.guard_ns, trial.worst_ns, trial.after_ns)
    columns = "".join(f"{ns / US:>9,.0f}" for ns in times)
    verdict = "yes" if trial.least_epoch_ns <= args.epoch else "no"
    print(f"{trial.cells:>6}{_mbit(args, trial.cells):>9,.0f}{columns}  {verdict}", flush=True)


def _print_settings(args: argparse.Namespace, best: Trial, cells: int) -> None:
    lines = [f'epoch = "{format_time(args.epoch)}"', f'guard = "{format_time(best.guard_ns)}"']
    lines += [f"cells_per_epoch = {cells}"] + [f"cpu = {args.cpu}"] * (args.cpu is not None)
    flags = f"--epoch-us {args.epoch // US} --guard-us {best.guard_ns // US} --cells {cells}"
    print(f"\nOne core carries {_mbit(args, best.cells):,.0f} Mbit/s of cells each way with:")
    print("\n[engine]\n" + "\n".join(lines))
    print(f"\nor for a provider: hypaced {flags}" + f" --cpus {args.cpu}" * (args.cpu is not None))


def run(args: argparse.Namespace) -> int:
    if args.cpu is not None and not os.path.exists(f"/sys/devices/system/cpu/cpu{args.cpu}"):
        raise InputError(f"--cpu: this machine has no CPU {args.cpu}")
    batches, trials = _batches(args), []
    if not args.json:
        print(f"Epochs of {format_time(args.epoch)}, beside {args.load} busy processes. Times are")
        print(f"in microseconds. The guard is enough for {args.percentile:g}% of batches.\n")
        print(" cells   Mbit/s   median    guard    worst  sending  fits", flush=True)
    with _load(args.load):
        for cells in batches:
            trial, reading = _try(args, cells)
            trials.append(trial)
            if not args.json:
                _print_trial(args, trial)
            if trial.least_epoch_ns > args.epoch:
                break
    if args.priority and not reading.realtime:
        say("real-time priority is not allowed here, which lengthens the guard; see pacer doctor")

    fitting = [trial for trial in trials if trial.least_epoch_ns <= args.epoch]
    settings = None
    if fitting:
        best = fitting[-1]
        cells = best.cells + SPARE_CELLS
        settings = {"epoch_ns": args.epoch, "guard_ns": best.guard_ns, "cells_per_epoch": cells}
        if not args.json:
            _print_settings(args, best, cells)
    else:
        longer = format_time(min(_round_up(trials[0].least_epoch_ns, 100 * US), EPOCH_MAX))
        say(
            f"this machine can't keep that epoch for {args.percentile:g}% of batches. Give the "
            f"engine a CPU of its own (see pacer doctor), or try --epoch {longer}, or accept more "
            "late batches with a lower --percentile"
        )
    if args.json:
        whole_report = {"format": 1, "cipher": reading.cipher, "realtime": reading.realtime}
        whole_report |= {"trials": list(map(asdict, trials)), "settings": settings}
        print(json.dumps(whole_report, indent=2))
    return EXIT_DONE if fitting else EXIT_FAILED
