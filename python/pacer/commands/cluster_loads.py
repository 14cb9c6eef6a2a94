"""`pacer cluster` for whole page loads, from a browser or from HAR files."""

import argparse
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..base import textfile
from ..base.errors import EXIT_DONE, InputError, of_file
from ..base.units import format_size
from ..config import visits
from ..profpace import anonymity, browser, har, loads, store
from ..profpace.plan import FIRST_CLASS, Plan
from ..profpace.source import LOADS, Settings
from ..profpace.visits import Visits

TIMEOUT = 30  # seconds, for a page
MAX_SPARES = 4
_FOR_OTHERS = (
    "shrink max_classes prefix mix_kinds include exclude gzip gzip_include precompressed algorithm"
    " segment_name"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("page loads").add_argument
    add(
        "--browser",
        nargs="?",
        const="chromium",
        metavar="COMMAND",
        help="SOURCE lists URLs; load each in this Chromium, with any flags (default: chromium)",
    )
    add(
        "--save-har",
        type=Path,
        metavar="FOLDER",
        help="with --browser, keep each load here, and skip the pages that already are",
    )
    add(
        "--spares",
        type=int,
        choices=range(MAX_SPARES + 1),
        metavar="N",
        help="times that a class repeats its rounds, for browsers that miss them (default: 1)",
    )


def is_meant(args: argparse.Namespace) -> bool:
    """A served folder may hold a HAR file among its documents."""
    if args.browser or args.kind == LOADS:
        return True
    files = (each for each in args.source.rglob("*") if each.is_file() and each.name[0] != ".")
    first = next(files, args.source)
    found = not args.kind and first.suffix.lower() == ".har"
    found = found and all(each.suffix.lower() == ".har" for each in files)
    if not found and (args.save_har or args.spares is not None):
        raise InputError("--save-har and --spares are for page loads; add --browser, or drop them")
    return found


def _recorded(args: argparse.Namespace) -> Iterator[har.Load]:
    # These need modules that Debian's package only recommends.
    from ..attacks.progress import progress
    from ..attacks.recording import urls

    listed = [
        url.text for each in urls.read(args.source).values() for visit in each for url in visit
    ]
    try:
        if args.save_har:
            args.save_har.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise of_file(error, f"{args.save_har}: can't write there: {error.strerror}") from None
    with browser.launch(args.browser, TIMEOUT) as chromium:
        warm = False
        for url in progress(dict.fromkeys(listed), "Loading", "page"):
            name = f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.har"
            if args.save_har and (args.save_har / name).exists():
                yield from har.read(args.save_har / name)
                continue
            # A browser is slow over its first page, and a reader's has been running.
            if not warm:
                warm = bool(chromium.record(url))
            made = chromium.record(url)
            if args.save_har:
                textfile.write_text(args.save_har / name, json.dumps(made, indent=1))
            yield from har.loads_in(made, url)


def _saved(args: argparse.Namespace) -> Iterator[har.Load]:
    if args.save_har:
        raise InputError("--save-har belongs with --browser; remove it")
    if not (files := har.files_in(args.source)):
        raise InputError(f"{args.source}: has no .har file; for a list of URLs, add --browser")
    for path in files:
        yield from har.read(path)


def _report(site: loads.Site, plan: Plan, made: visits.Visits) -> None:
    sent = loads.cells_sent(plan, made) * made.cell
    ratios = sent / np.maximum(list(site.received.values()), 1)
    print(f"{'class':>5} {'pages':>7} {'rounds':>6} {'waits':>8} {'a visit':>10}")
    for label in plan.used().tolist():
        rounds, members = made.classes[label + FIRST_CLASS], plan.labels == label
        waits, size = sum(each.wait_ns for each in rounds) / 1e9, format_size(sent[members][0])
        print(
            f"{label + FIRST_CLASS:5} {members.sum():7,} {len(rounds):6} {waits:6.2f} s {size:>10}"
        )
    print(
        f"A visit sends {format_size(sent.mean())} on average, which is {ratios.mean():.1f} times"
        " what its page loads."
    )


def run(args: argparse.Namespace, settings: Settings, old: Plan | None) -> int:
    if given := [name for name in _FOR_OTHERS.split() if getattr(args, name)]:
        raise InputError(f"--{given[0].replace('_', '-')} is not for page loads; remove it")
    output: Path = args.output
    base = visits.Visits()
    if args.base or old:
        base = visits.load(args.base or output / store.VISITS)
    counts = Visits(args.access_log) if args.access_log else None
    site = loads.Site(base.cell)
    for load in _recorded(args) if args.browser else _saved(args):
        site.add(load)
    if settings.min_size > len(site.pages):
        raise InputError(
            f"{args.source} has only {len(site.pages):,} pages, but --min-size is"
            f" {settings.min_size:,}; choose {len(site.pages):,} or less"
        )

    plan = loads.cluster(site, settings.min_size, old)
    made = loads.schedule(site, plan, base, settings.spares)
    crowds = anonymity.of(plan, counts.of(plan.names, "/") if counts else None)
    with store.drafting(output, overwrite=args.update or args.replace) as draft:
        store.write_plan(draft, plan, settings)
        store.write_crowds(draft, crowds)
        draft.write(store.VISITS, visits.dumps(made))

    _report(site, plan, made)
    print(anonymity.summary(crowds))
    print(f"Wrote {len(plan.used()):,} classes. Serve them with --visits {output / store.VISITS}.")
    for warning in [*site.warnings(), *anonymity.warnings(crowds, settings.min_size)]:
        print(f"pacer: warning: {warning}", file=sys.stderr)
    return EXIT_DONE
