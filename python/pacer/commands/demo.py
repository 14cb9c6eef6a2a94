"""pacer demo"""

import argparse
import importlib
import sys
import sysconfig
import textwrap
from collections import Counter
from pathlib import Path
from statistics import median

from ..base.errors import EXIT_DONE, EXIT_FAILED, EXIT_INCONCLUSIVE
from ..base.units import format_size
from ..demo import chart, measure, site
from ..demo.measure import Result, Visit

# The other demos, and their modules in demo/. Each has a run() that returns the exit status.
PARTS = {"pseudonyms": "pseudonyms", "keys": "keys", "border": "border", "relay": "circuit"}
FILES = 4
LARGEST = 1 << 20
NEXT = """\
The client needed only the server's public key. To do the same for a server of your own:

  pacer genkey --identity > server.key
  pacer pubkey < server.key > server.pub
  pacer serve --listen 0.0.0.0:4500 --to 127.0.0.1:8080 --cover 20mbit \\
      --identity server.key --allow-anyone
  pacer connect --peer SERVER:4500 --server-key server.pub --local 127.0.0.1:9000

To let in only those whom you name, see `pacer invite --help`.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "part", nargs="?", choices=["shaping", *PARTS], help="what to show (default: shaping)"
    )
    parser.add_argument(
        "--site",
        type=Path,
        metavar="DIR",
        help="take files of up to 1 MiB from here (default: Python's own library)",
    )
    parser.epilog = "The demo of shaping needs no root, no network and no other server."


def _paragraph(text: str) -> None:
    print(textwrap.fill(text, 2 * chart.WIDTH + 6), end="\n\n", flush=True)


def _beside(left: str, right: str) -> None:
    print(f"  {left:<{chart.WIDTH}}    {right}".rstrip())


def _cost(visit: Visit) -> str:
    return f"{format_size(visit.size())}, loaded in {visit.seconds * 1000:.1f} ms"


def _draw(names: list[str], result: Result) -> None:
    visits = result.direct + result.shaped
    seconds = max(visit.packets[-1].time - visit.packets[0].time for visit in visits)
    top = max(visit.size() for visit in visits)
    glyphs = chart.BLOCKS if sys.stdout.encoding.lower().startswith("utf") else chart.PLAIN
    _paragraph(
        f"Each chart is what an observer of the wire has counted so far: from 0 to "
        f"{format_size(top)} upwards, over {seconds * 1000:.0f} ms."
    )
    _beside("DIRECT", "THROUGH PACER")
    for name, direct, shaped in zip(names, result.direct, result.shaped, strict=True):
        print(f"\n{name}")
        charts = (chart.draw(visit.packets, seconds, top, glyphs) for visit in (direct, shaped))
        for left, right in zip(*charts, strict=True):
            _beside(left, right)
        _beside(_cost(direct), _cost(shaped))
        _beside("", f"{shaped.cells(False)} full cells down, {shaped.cells(True)} up")
    print()


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def _conclude(result: Result) -> int:
    direct, shaped = (sum(v.size() for v in visits) for visits in (result.direct, result.shaped))
    added = median(s.seconds - d.seconds for d, s in zip(result.direct, result.shaped, strict=True))
    upsets = sum((visit.upsets for visit in result.shaped), Counter[str]())
    if len({(visit.cells(False), visit.cells(True)) for visit in result.shaped}) == 1:
        status, verdict = EXIT_DONE, "Through Pacer, every file took the same cells."
    elif upsets and not result.departures["overflows"]:  # no stall causes one of those
        status = EXIT_INCONCLUSIVE
        verdict = f"This machine is too busy to keep the schedule: Pacer counted {_listed(upsets)}."
    else:
        status = EXIT_FAILED
        verdict = "Through Pacer the shapes differ too, and no stall explains it. Please report it."
    _paragraph(f"Directly, the size gives each file away, as it would under TLS. {verdict}")
    _paragraph(
        f"The cost: {shaped / direct:.1f} times the bytes, and {added * 1000:.0f} ms more for a "
        "page. This schedule is loose, and has one class. `pacer cluster` and `pacer profile` fit "
        "one to your site."
    )
    print(NEXT)
    again = f" Fetches made again after a stall: {result.repeats}." if result.repeats else ""
    print(f"Departures that Pacer counted: {_listed(result.departures) or 'none'}.{again}")
    return status


def run(args: argparse.Namespace) -> int:
    if args.part in PARTS:
        return int(importlib.import_module(f"..demo.{PARTS[args.part]}", __package__).run())
    folder = args.site or Path(sysconfig.get_path("stdlib"))
    files = site.choose(folder, "**/*" if args.site else "*.py", FILES, LARGEST)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _paragraph(f"Fetching {len(files)} files from {folder}, directly and through a tunnel.")
    names = [
        f"{repr(str(file.relative_to(folder)))[1:-1]} ({format_size(file.stat().st_size)})"
        for file in files
    ]
    result = measure.measure(files)
    _draw(names, result)
    return _conclude(result)
