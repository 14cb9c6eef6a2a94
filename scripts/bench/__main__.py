"""Measures Pacer beside its peers, with both ends on this machine. A miss is not an error."""

import argparse
import os
import tempfile
from pathlib import Path

from pacer.lab.checkout import Unavailable

from . import engine, goodput, latency, paths, steady
from .results import Results

# The manual's tables, each with its stock rounds and seconds, and its benchmarks.
TABLES = {
    "paths": (
        (3, 10),
        {
            "lossy": paths.lossy,
            "shared": paths.shared,
            "wide-area": paths.wide_area,
            "steady": steady.idle_and_busy,
        },
    ),
    "costs": (
        (5, 2),
        {
            "goodput": goodput.on_loopback,
            "veth": goodput.on_veth,
            "core": engine.one_core,
            "flows": engine.many_flows,
            "cores": engine.cores,
            "page": latency.page,
            "small": latency.small_flow,
            "flood": goodput.under_flood,
            "idle": latency.idle,
        },
    ),
}


def parse():
    known = "; ".join(f"{table}: {', '.join(names)}" for table, (_, names) in TABLES.items())
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"tables or benchmarks ({known})")
    add("--table", choices=TABLES, help="what to run if none is named (default: all)")
    add("--rounds", type=int, help="(default: 3 for paths, 5 for costs)")
    add("--seconds", type=int, help="of each transfer (default: 10 for paths, 2 for costs)")
    add("--cover", type=float, metavar="GBIT", help="for goodput and veth (default: search)")
    add("--wireguard", type=Path, metavar="PROGRAM")
    add("--write", action="store_true", help="update the manual's page")
    add = parser.add_argument_group("paths, for lossy and shared").add_argument
    add("--rtt", type=float, nargs="+", metavar="MS")
    add("--loss", type=float, nargs="+", metavar="PERCENT", help="each way")
    add("--rate", type=float, default=50, metavar="MBIT", help="of the link (default: 50)")
    add("--ask", type=float, metavar="MBIT", help="cover (default: the rate; twice it if shared)")
    add("--queue", type=float, metavar="MS", help="(default: one round trip)")
    add("--jitter", type=float, default=0, metavar="MS")
    add("--reorder", type=float, default=0, metavar="PERCENT", help="of packets are 8 ms late")
    add("--counters", action="store_true", help="print the server's and the path's")
    args = parser.parse_args()
    args.names = args.names or ([args.table] if args.table else list(TABLES))
    if unknown := set(args.names).difference(TABLES, *(names for _, names in TABLES.values())):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    if args.write and (set(args.names) - set(TABLES) or args.rtt or args.loss):
        parser.error("--write needs whole tables")
    if os.geteuid():
        args.wireguard = None
    return args


def run(table, args):
    (rounds, seconds), benchmarks = TABLES[table]
    stock = {"rounds": args.rounds or rounds, "seconds": args.seconds or seconds}
    args = argparse.Namespace(**vars(args) | stock)
    load, results = os.getloadavg()[0], Results()
    for name, benchmark in benchmarks.items():
        if {table, name} & set(args.names):
            try:
                benchmark(results, args)
            except Unavailable as error:
                results.add(f"`{name}`", f"not measured: {error}")
    if args.write and table in args.names:
        from . import page

        page.write(table, results, args.rounds, load)


def main():
    args = parse()
    with tempfile.TemporaryDirectory() as folder:
        args.folder = Path(folder)
        for table in TABLES:
            run(table, args)


main()
