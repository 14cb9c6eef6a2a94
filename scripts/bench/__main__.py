"""Measures Pacer beside its peers, with both ends on this machine. A miss is not an error."""

import argparse
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from . import engine, goodput, latency
from .results import Results

BENCHMARKS = {
    "goodput": goodput.one_stream,
    "core": engine.one_core,
    "flows": engine.many_flows,
    "cores": engine.cores,
    "page": latency.page,
    "small": latency.small_flow,
    "flood": goodput.under_flood,
    "idle": latency.idle,
}


def main():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="of each transfer")
    parser.add_argument("--cover", type=float, metavar="GBIT", help="(default: search for it)")
    parser.add_argument("--wireguard", type=Path, metavar="PROGRAM")
    parser.add_argument("--write", action="store_true", help="update the manual's page")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    if args.write and args.names:
        parser.error("--write needs all of the benchmarks")

    load, results = os.getloadavg()[0], Results()
    # Peers and applications inherit this, so that other work on the machine slows no side.
    with suppress(PermissionError):
        os.nice(-20)
    with tempfile.TemporaryDirectory() as folder:
        args.folder = Path(folder)
        for name in args.names or BENCHMARKS:
            BENCHMARKS[name](results, args)
    if args.write:
        from . import page

        page.write(results, args.rounds, load)


main()
