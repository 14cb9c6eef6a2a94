"""`pacer cluster`: puts a site's objects into classes that pad least."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.errors import EXIT_DONE, InputError
from ..config import schedule
from ..profpace import anonymity, plan, report, sizing, source, store, tradeoff
from ..profpace.library import SEGMENT_NAME, Library
from ..profpace.source import Settings
from ..profpace.visits import Visits
from . import cluster_loads

# More would only slow a tunnel's start: no part has this many cells, so many would be alike.
MAX_CLASSES = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        help="a folder; a CSV of name,bytes or of video,rendition,segment,bytes; HAR files; URLs",
    )
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the folder to write")
    add("--min-size", type=int, metavar="N", help="the fewest objects (or videos) in a class")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--update", action="store_true", help="keep the classes and options that are in OUT")
    again("--replace", action="store_true", help="discard the classes and timing that are in OUT")
    add("--shrink", action="store_true", help="with --update, drop cells that no member needs")
    add(
        "--access-log",
        type=Path,
        action="append",
        metavar="FILE",
        help="count visits here, to find each class's effective size",
    )
    add("--base", type=Path, metavar="FILE", help="take timing from these schedules")
    add("--max-classes", type=int, metavar="N", help=f"default: {MAX_CLASSES}")
    add("--prefix", metavar="PATH", help="the URL path under which the names are served")
    add("--kind", choices=source.KINDS, help="default: videos if there is a DASH or HLS manifest")
    add(
        "--mix-kinds",
        action=argparse.BooleanOptionalAction,
        help="count images and archives as cover for pages",
    )

    add = parser.add_argument_group("what is served").add_argument
    add("--include", action="append", metavar="GLOB", help="only names that match")
    add("--exclude", action="append", metavar="GLOB", help="no names that match")
    add("--gzip", type=int, choices=range(10), metavar="LEVEL", help="the server's gzip level")
    add("--gzip-include", action="append", metavar="GLOB", help="default: *.html and *.htm")
    add("--precompressed", action="store_true", default=None, help="NAME.gz is served for NAME")

    add = parser.add_argument_group("videos").add_argument
    add("--algorithm", choices=("anneal", "greedy"), help="default: anneal; greedy is the paper's")
    add("--segment-name", metavar="PATTERN", help=f"for a CSV file; default: {SEGMENT_NAME}")
    cluster_loads.add_arguments(parser)


def _settings(args: argparse.Namespace, settings: Settings | None) -> Settings:
    """Lay the options that were given over those saved, or over the defaults."""

    def given(*names: str) -> dict[str, Any]:
        return {name: getattr(args, name) for name in names if getattr(args, name) is not None}

    if not settings and args.min_size is None:
        raise InputError("say how many objects a class needs, for example --min-size 64")
    if settings and args.kind not in (None, settings.kind):
        raise InputError(f"{args.output} holds classes of {settings.kind}; leave out --kind")
    settings = settings or Settings(args.min_size, MAX_CLASSES)
    serving = replace(
        settings.serving, **given("include", "exclude", "gzip", "gzip_include", "precompressed")
    )
    settings = replace(
        settings,
        serving=serving,
        **given("min_size", "max_classes", "kind", "prefix", "segment_name", "mix_kinds"),
        **given("spares"),
    )
    if settings.min_size < 1:
        raise InputError(f"--min-size is {settings.min_size}; it must be at least 1")
    if not 1 <= settings.max_classes <= schedule.MAX_CLASSES:
        raise InputError(f"--max-classes must lie between 1 and {schedule.MAX_CLASSES}")
    return settings


def run(args: argparse.Namespace) -> int:
    output: Path = args.output
    if output.resolve() == args.source.resolve():
        raise InputError(f"{output} is the source; write to a folder that is not served")
    if "\n" in str(output.absolute()):
        raise InputError("a server's configuration can't name a folder with a line break")
    old, saved = store.read_plan(output) if args.update else (None, None)
    if cluster_loads.is_meant(args):
        args.kind = source.LOADS
        return cluster_loads.run(args, _settings(args, saved), old)
    settings = _settings(args, saved)
    base = schedule.load(output / store.SITE) if old else schedule.Schedule()
    if args.base:
        base = replace(schedule.load(args.base), classes={})
    visits = Visits(args.access_log) if args.access_log else None
    content = source.read(args.source, settings, output)
    kind, count = "videos" if isinstance(content, Library) else "documents", len(content.sizes)
    if settings.min_size > count:
        raise InputError(
            f"{args.source} has only {count:,} {kind}, but --min-size is {settings.min_size:,}; "
            f"choose {count:,} or less"
        )

    if isinstance(content, Library):
        made, needed = plan.for_videos(content, settings, old, args.algorithm == "greedy")
        costs = tradeoff.of_videos(content)
    else:
        made, needed = plan.for_documents(content, settings, old)
        costs = tradeoff.of_documents(content.sizes, None if settings.mix_kinds else made.kinds)
    site = sizing.with_classes(base, made, args.shrink)
    outcome = plan.outcome(content, made, sizing.sent(site, made))
    crowds = anonymity.of(made, visits.of(made.names, settings.prefix) if visits else None)

    warnings = [*source.warnings(content), *(visits.warnings if visits else [])]
    warnings += anonymity.warnings(crowds, settings.min_size)
    holds = sizing.largest_body(site, made.largest() + plan.FIRST_CLASS)
    if made.limits.max() > holds:
        warnings.append(
            f"no class can hold more than {holds:,} bytes, so larger objects will overflow and "
            "show their size; `pacer check` lists them. Split them, or serve them under cover"
        )
    if outcome.alone:
        warnings.append(f"{outcome.alone:,} {kind} are alone in a class, which hides nothing")

    with store.drafting(output, overwrite=args.update or args.replace) as draft:
        store.write_plan(draft, made, replace(settings, kind=kind))
        store.write_crowds(draft, crowds)
        draft.write(store.SITE, schedule.dumps(site, "`pacer cluster` set each class's cells."))
        title = args.source.resolve().name
        page = report.render(title, count, kind, outcome, costs, crowds, warnings)
        draft.write(store.REPORT, page)

    print(report.summary(count, kind, outcome))
    if outcome.mean > needed.mean:
        print(
            "Some classes have kept more cells than their members need now. With --shrink, the"
            f" mean would be {report.percent(needed.mean)}."
        )
    print(anonymity.summary(crowds))
    print(f"Wrote {len(made.used()):,} classes to {output}; see {output / store.REPORT}.")
    for warning in warnings:
        print(f"pacer: warning: {warning}", file=sys.stderr)
    return EXIT_DONE
