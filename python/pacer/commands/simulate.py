"""`pacer simulate`: what would each defence cost on these traces, and what would it hide?"""

import argparse
import json
from functools import partial
from pathlib import Path

from pacer.attacks import defences, formats, options, tradeoff
from pacer.attacks.audit import Audit
from pacer.attacks.defences import modes
from pacer.attacks.trace import Dataset
from pacer.base import textfile, units
from pacer.base.errors import EXIT_DONE, InputError
from pacer.config import schedule, shape

# Names of version 0.1.0.
FORMAT, CAVEAT, FASTEST_COVER = tradeoff.FORMAT, tradeoff.CAVEAT, modes.FASTEST_COVER
COLUMNS = ["Defence", "Setting", "Bandwidth", "Delay", "Departures", "Top-1", "Chance", "Verdict"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input(parser)
    options.add_models(parser)
    add, whole = parser.add_argument, options.within(int, 1)
    rate = units.argument(modes.parse_rate)
    add(
        "--defence",
        "--defense",
        action="append",
        metavar="NAME[,KEY=VALUE...]",
        help=f"{', '.join(defences.NOTES)}, or your own FILE.py:FUNCTION. May be repeated"
        " (default: all)",
    )
    add("--bottleneck", type=rate, metavar="RATE", help="of the network, each way (default: none)")
    add("-o", "--out", type=Path, help="save each defence's traces, Wang style, in this new folder")
    add(
        "--report",
        type=Path,
        metavar="HTML",
        help="also write a report, and JSON and CSV beside it",
    )

    add = parser.add_argument_group("Pacer's settings").add_argument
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


def _attack(args: argparse.Namespace, name: str, defended: Dataset) -> Audit:
    if args.out:
        formats.save(defended, args.out / formats.file_name(name), "wang")
    return options.run_audit(defended, args, control=False, title=f"{name}: ")


def run(args: argparse.Namespace) -> int:
    options.check_audit(args)
    if args.report and args.report.suffix.lower() in (".json", ".csv"):
        raise InputError(f"--report {args.report}: name the .html file; the others go beside it")
    timing = schedule.load(args.schedules) if args.schedules else schedule.Schedule()
    given = defences.Parameters(
        *(args.cover, args.cover_up, args.burst, args.round_trip),
        *(timing, args.min_size, args.seed, args.bottleneck),
    )
    names = dict.fromkeys(args.defence or defences.NOTES)
    for name in names:
        defences.check(name)
    dataset = defences.with_sizes(options.load(args))
    options.warn_of_omissions(dataset)
    tradeoff.check_times(dataset)
    if args.out:
        formats.new_folder(args.out)
    rows = [tradeoff.measure(name, dataset, given, partial(_attack, args, name)) for name in names]
    left_out = dataset.left_out.listed()
    whole = json.dumps(tradeoff.as_json(rows, left_out))
    print(whole if args.json else tradeoff.text(rows))
    if args.report:
        from pacer.attacks import report  # matplotlib takes a second to import

        textfile.write_text(args.report, report.of_defences(rows, left_out, options.title(args)))
        textfile.write_text(args.report.with_suffix(".json"), whole)
        textfile.write_text(args.report.with_suffix(".csv"), tradeoff.as_csv(rows))
    return EXIT_DONE
