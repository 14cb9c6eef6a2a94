"""`pacer profile`: fits schedules to event logs."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from .. import abi
from ..base import units
from ..base.errors import EXIT_DONE, InputError
from ..base.units import format_time
from ..config import schedule
from ..config.schedule import Schedule
from ..profpace import fit, samples, size_classes
from ..profpace.report import percent

NAMED = 8  # classes in a warning


def parse_share(text: str) -> float:
    try:
        rate = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        rate = 0
    if not 1e-9 <= rate < 0.5:
        raise ValueError(f"{text!r} is not a share below 50%; write it like 0.1% or 0.001")
    return rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, time = parser.add_argument, units.argument(units.parse_time)
    add("logs", type=Path, nargs="+", metavar="LOG", help="a server's logs, and any of clients")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the site.toml to write")
    add(
        "--base",
        type=Path,
        metavar="FILE",
        help="start from this one (default: FILE, if it exists)",
    )
    add(
        "--miss-rate",
        type=units.argument(parse_share),
        metavar="SHARE",
        help="the share of exchanges that may miss, such as 0.1%% (default: the paper's rule)",
    )
    add("--rate", type=units.argument(units.parse_rate), help="the fastest that a reply may go")
    add("--slack", type=time, default="2ms", help="added to each time limit (default: 2ms)")
    add(
        "--think", type=time, default="100ms", help="longer pauses are no reaction (default: 100ms)"
    )
    add(
        "--min-size",
        type=units.argument(units.whole(1, 10**9)),
        metavar="N",
        help="make size classes anew, each of N distinct replies (default: keep them, or 8)",
    )
    add(
        "--any-load",
        action="store_true",
        help="admit any load, and not only that of the logs; more than theirs may then miss",
    )
    add("--json", action="store_true", help="print the result as JSON")


def _name(group: int) -> str:
    if (size := schedule.size_of(group)) is not None:
        return f"<={size}"
    return {fit.FIRST: "first", fit.DEFAULT: "default"}.get(group, str(group))


def _warnings(
    found: samples.Samples, counts: dict[int, int], site: Schedule, enough: int
) -> Iterator[str]:
    spare = {abi.size_class(limit) for limit in site.size_limits()[-1:]}  # meant to be empty
    few = [n for n in sorted({*counts, *site.classes} - spare) if counts.get(n, 0) < enough]
    if few:
        named = ", ".join(f"{_name(group)} has {counts.get(group, 0)}" for group in few[:NAMED])
        more = f", and {len(few) - NAMED:,} more have too few" if len(few) > NAMED else ""
        yield f"too few samples: a class needs {enough:,}, but {named}{more}; log more traffic"
    if not site.classes:
        yield "no exchange had an indicator, so every reply is padded to the largest"
    if not len(found.reactions):
        yield f"grid stays {format_time(site.grid_ns)}; to fit it, add a log of `pacer connect`"
    elif len(found.reactions) < enough:
        yield f"too few samples: grid needs {enough:,} reactions, but has {len(found.reactions)}"
    if found.cut:
        yield f"the server reset {found.cut:,} exchanges, which were left out; see its log"
    if found.dropped:
        yield f"the logs lack {found.dropped:,} events; the exchanges around them were left out"


def _describe(site: Schedule, counts: dict[int, int], prediction: fit.Prediction | None) -> None:
    print(f"grid {format_time(site.grid_ns)}, decide {format_time(site.default.decide_ns)}")
    print(f"{'class':>8} {'samples':>8} {'delay':>8} {'cells':>6} {'spacing':>8}")
    for group in sorted(sorted(counts, key=counts.__getitem__)[-20:]):
        reply = fit.reply_of(site, group)
        print(
            f"{_name(group):>8} {counts[group]:>8} {format_time(reply.delay_ns):>8} "
            f"{reply.cells:>6} {format_time(reply.spacing_ns):>8}"
        )
    if site.load:
        print(f"Load: {site.load}, as in the logs. More waits; to admit more, log more.")
    if prediction:
        print(
            f"Predicted from {prediction.exchanges:,} held-out exchanges:\n"
            f"  padding  {percent(prediction.padding)} of the replies' bytes\n"
            f"  latency  {format_time(prediction.median_ns)} median, "
            f"{format_time(prediction.p99_ns)} at the 99th percentile, plus a round trip\n"
            f"  misses   {percent(prediction.misses)} (late indicators "
            f"{percent(prediction.late_indicators)}, overflows {percent(prediction.overflows)})\n"
            f"           so many exchanges can't rule out {percent(prediction.misses_at_most)}"
        )


def run(args: argparse.Namespace) -> int:
    found = samples.read(args.logs, args.think)
    total = len(found.exchanges.class_id)
    logs = ", ".join(map(str, args.logs))
    answered = np.count_nonzero(found.exchanges.reply_bytes)
    # TLS may take two sound exchanges before the request that fails.
    if not found.covered and (total or found.cut) and answered <= 2 * found.cut:
        raise InputError(
            f"{logs}: the server reset or refused {found.cut:,} exchanges and answered"
            f" {answered:,}, so a schedule would fit its failures; check that the server behind"
            " --to works, and record a new log"
        )
    if not total:
        why = "cover has no exchanges" if found.covered else "no server finished an exchange"
        raise InputError(
            f"{logs}: {why}; send some requests through `pacer serve --learn --log FILE`"
        )
    start = args.base or (args.output if args.output.exists() else None)
    base = schedule.load(start) if start else Schedule(cell=found.cell)
    spacing = (
        -(-base.cell * 8 * units.SECOND // args.rate) if args.rate else base.default.spacing_ns
    )
    goal = fit.Goal(args.miss_rate, args.slack, spacing)

    sizes = size_classes.distinct_sizes(found)
    base = size_classes.fit(sizes, base, args.min_size)
    found = size_classes.rounded(found, base)
    groups, members = np.unique(fit.groups(found), return_counts=True)
    counts = dict(zip(groups.tolist(), members.tolist(), strict=True))

    site, prediction = fit.fit_and_test(found, base, goal)
    site = replace(site, load=None if args.any_load else fit.load_of(found, site) or base.load)
    aim = f"a miss rate of {percent(args.miss_rate)}" if args.miss_rate else "the paper's rule"
    schedule.dump(
        site, args.output, f"Fitted by `pacer profile` to {total:,} exchanges, for {aim}."
    )

    warnings = list(_warnings(found, counts, site, goal.enough))
    if 0 < len(sizes) < (args.min_size or size_classes.STOCK_MIN_SIZE):
        warnings.append(f"the replies have only {len(sizes)} sizes to hide among; log more kinds")
    if not site.load and not args.any_load:
        warnings.append(f"any load is admitted; to limit it, log {fit.LOAD_SAMPLES} exchanges")
    if args.json:
        result = {
            "format": 1,
            "samples": {_name(group): count for group, count in counts.items()},
            "prediction": asdict(prediction) if prediction else None,
            "load": asdict(site.load) if site.load else None,
            "warnings": warnings,
        }
        print(json.dumps(result, indent=2))
    else:
        _describe(site, counts, prediction)
        print(f"Wrote {args.output}.")
    for warning in warnings:
        print(f"pacer: warning: {warning}", file=sys.stderr)
    return EXIT_DONE
