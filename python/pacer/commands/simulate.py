"""`pacer simulate`: what would each defence cost on these traces, and what would it hide?"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from pacer.attacks import defences, formats, options, summary
from pacer.attacks.trace import Dataset
from pacer.base import units
from pacer.base.errors import EXIT_DONE, InputError
from pacer.config import schedule, shape

FORMAT = 1
COLUMNS = ["Defence", "Setting", "Bandwidth", "Delay", "Departures", "Top-1", "Chance", "Verdict"]
FASTEST_COVER = 2_000_000_000
CAVEAT = (
    "All of this is simulated. Pacer's rows run its real engine in virtual time, on a network with"
    " no loss and no bottleneck, so they show shapes and say nothing of masking."
)


def _rate(text: str) -> int:
    rate = units.parse_rate(text)
    shape.check_rate(rate, defences.engine.CELL)
    if rate > FASTEST_COVER:
        raise ValueError(f"{text!r} is past the simulator's {units.format_rate(FASTEST_COVER)}")
    return rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input(parser)
    options.add_models(parser)
    add, whole = parser.add_argument, options.within(int, 1)
    add(
        "--defence",
        "--defense",
        action="append",
        choices=defences.NOTES,
        help="may be repeated (default: all)",
    )
    add("-o", "--out", type=Path, help="save each defence's traces, Wang style, in this new folder")

    add, rate = parser.add_argument_group("Pacer's settings").add_argument, units.argument(_rate)
    add("--cover", type=rate, metavar="RATE", help="(default: twice the usual trace's mean rate)")
    add("--cover-up", type=rate, metavar="RATE", help="(default: likewise)")
    add(
        "--burst",
        type=units.argument(shape.parse_burst),
        metavar="TIME",
        help="a step (default: the usual trace's length)",
    )
    add("--min-size", type=whole, metavar="N", help="labels that share classes (default: all)")
    add("--schedules", type=Path, metavar="FILE", help="take grid, delay and spacing from here")
    add(
        "--round-trip",
        type=units.argument(units.time_within(0, 500 * units.MS)),
        default=defences.Parameters.round_trip_ns,
        metavar="TIME",
        help="of the simulated network (default: 20ms)",
    )


def _check_times(dataset: Dataset) -> None:
    """Delay and overhead come from when packets were sent. A reply takes time, so 0 s is none."""
    for trace, origin in zip(dataset.traces, dataset.origins, strict=True):
        if trace.duration > 1800:
            raise InputError(f"{origin.file}: may last 30 minutes; are its times in seconds?")
        turns = np.count_nonzero(np.diff(np.sign(trace.sizes)))
        if not trace.duration and (turns > 1 or not dataset.has_times):
            raise InputError(
                f"{origin.file}: has no times, and a defence's cost depends on them; simulate on"
                " traces that have times. `pacer audit` needs none"
            )


def _measure(
    name: str, dataset: Dataset, given: defences.Parameters, args: argparse.Namespace
) -> dict[str, Any]:
    setting, results = defences.apply(name, dataset, given)
    defended = replace(dataset, traces=[result.trace for result in results])
    if args.out:
        formats.save(defended, args.out / name, "wang")
    audit = options.run_audit(defended, args, control=False).as_json()
    durations = np.array([trace.duration for trace in dataset.traces])
    added = np.array([result.finished for result in results]) - durations
    volume = sum(trace.volume for trace in dataset.traces)
    return {
        "defence": name,
        "setting": setting,
        "bandwidth_overhead": sum(result.cost for result in results) / volume - 1,
        "median_delay_s": float(np.median(added)),
        "departures": sum(result.departures for result in results),
        "approximation": defences.NOTES[name],
    } | {key: audit[key] for key in ("verdict", "model", "accuracy", "interval", "chance")}


def _text(rows: list[dict[str, Any]]) -> str:
    table = [
        [
            row["defence"],
            row["setting"],
            f"{row['bandwidth_overhead']:+.0%}",
            f"{row['median_delay_s']:+.3f} s",
            f"{row['departures']:,}",
            summary.percent(row["accuracy"]),
            summary.percent(row["chance"]),
            row["verdict"],
        ]
        for row in rows
    ]
    notes = [f"  {row['defence']}: {row['approximation']}" for row in rows if row["approximation"]]
    return "\n".join([summary.aligned([COLUMNS, *table]), "", CAVEAT, *notes])


def run(args: argparse.Namespace) -> int:
    options.check_audit(args)
    timing = schedule.load(args.schedules) if args.schedules else schedule.Schedule()
    given = defences.Parameters(
        args.cover, args.cover_up, args.burst, args.round_trip, timing, args.min_size, args.seed
    )
    dataset = defences.with_sizes(options.load(args))
    options.warn_of_omissions(dataset)
    _check_times(dataset)
    if args.out:
        formats.new_folder(args.out)
    names = dict.fromkeys(args.defence or defences.NOTES)
    rows = [_measure(name, dataset, given, args) for name in names]
    whole = {"format": FORMAT, "caveat": CAVEAT, "defences": rows}
    whole["left_out"] = list(map(asdict, dataset.left_out.listed()))
    print(json.dumps(whole) if args.json else _text(rows))
    return EXIT_DONE
