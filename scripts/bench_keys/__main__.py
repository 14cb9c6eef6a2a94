import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import edge, fleet

BENCHMARKS = {"edge": edge.run, "fleet": fleet.run}

parser = argparse.ArgumentParser(prog="make bench-keys BENCH=...")
parser.add_argument("--only", choices=BENCHMARKS)
parser.add_argument("--rounds", type=int, default=7, help="of one second, for each server")
parser.add_argument("--nodes", type=int, default=10_000)
args = parser.parse_args()

# A system's own settings may prefer a slow group, which would hide every difference.
os.environ["OPENSSL_CONF"] = os.devnull
print(f"load average at the start: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")
met = []
for name in [args.only] if args.only else BENCHMARKS:
    with tempfile.TemporaryDirectory(prefix="keys-") as folder, ExitStack() as stack:
        met += BENCHMARKS[name](stack, Path(folder), args)
print("\nEvery target is met." if all(met) else "\nA target is missed.")
sys.exit(not all(met))
