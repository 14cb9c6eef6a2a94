"""`pacer check`: fails when content no longer hides in its classes."""

import argparse
import sys
from pathlib import Path

from ..base.errors import EXIT_DONE, EXIT_FAILED
from ..config import schedule
from ..profpace import drift, source, store

SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="the folder or CSV file, as it is now")
    parser.add_argument("output", type=Path, help="the folder that `pacer cluster` wrote")
    parser.add_argument(
        "--schedules", type=Path, help="the schedules in force (default: site.toml in that folder)"
    )
    parser.add_argument("--strict", action="store_true", help="fail for new objects too")


def _show(kind: str, lines: list[str]) -> None:
    for line in lines[:SHOWN]:
        print(f"{kind}: {line}", file=sys.stderr)
    if len(lines) > SHOWN:
        print(f"{kind}: and {len(lines) - SHOWN:,} more", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    plan, settings = store.read_plan(args.output)
    site = schedule.load(args.schedules or args.output / store.SITE)
    content = source.read(args.source, settings, args.output)
    found = drift.find(content, plan, settings.min_size, site, settings.mix_kinds)
    _show("warning", list(source.warnings(content)))
    _show("outgrown", found.outgrown)
    _show("too small", found.shrunken)
    _show("unlisted", found.unlisted)
    if found.outgrown or found.shrunken or (args.strict and found.unlisted):
        print(
            "Run `pacer cluster --update`, then reload the tunnel and the server.", file=sys.stderr
        )
        return EXIT_FAILED
    print(f"All {found.objects:,} objects fit their classes.")
    return EXIT_DONE
