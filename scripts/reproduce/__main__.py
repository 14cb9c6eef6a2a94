"""Run the experiments, and exit with 1 if one does not come out as it should."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pacer.attacks import models, summary
from pacer.attacks.audit import LEAK, NO_LEAK_FOUND

from .lab import ANY, HIDDEN, REPOSITORY, Run
from .masking import BUILDS, judge_masking, record_masking
from .pages import judge_pages, record_pages
from .videos import judge_neighbour, judge_videos, record_neighbour, record_videos

# How to record, in which conditions, and how to judge. A judge yields each audit with its name and
# what is needed of it: HIDDEN, ANY, or a leak and the least accuracy.
EXPERIMENTS = {
    "videos": (record_videos, ["unshaped", "pacer"], judge_videos),
    "pages": (record_pages, ["unshaped", "pacer", "early-release"], judge_pages),
    "neighbour": (record_neighbour, ["unshaped", "pacer"], judge_neighbour),
    "masking": (record_masking, list(BUILDS), judge_masking),
}


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m reproduce", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="EXPERIMENT", help=f"{', '.join(EXPERIMENTS)} (default: all)")
    add("--out", type=Path, default=REPOSITORY / "build/reproduce")
    data = os.environ.get("PACER_DATA") or REPOSITORY.parent / "shared/data"
    add("--data", type=Path, default=data, help="holds videos/longenough.csv")
    add("--model", action="append", help="as for `pacer audit`")
    add("--alpha", type=float, default=0.01, help="of each audit")
    add("--no-control", action="store_true", help="skip the training on shuffled labels")
    add("--small", action="store_true", help="two labels and twenty visits")
    add("--jobs", type=int, default=1, help="recordings at a time")
    add("--keep", action="store_true", help="use the recordings that OUT already has")
    args = parser.parse_args()
    args.names = args.names or list(EXPERIMENTS)
    if unknown := set(args.names) - set(EXPERIMENTS):
        parser.error(f"no experiment is named {unknown.pop()}")
    if os.geteuid():
        parser.error("namespaces, HTB and tcpdump need root")
    sizes = args.data / "videos/longenough.csv"
    if {"videos", "neighbour"} & set(args.names) and not sizes.exists():
        parser.error(f"{sizes} is absent; see Documentation/attack-results.md")
    return args


def _record(run, name, condition, keep):
    folder = run.out / f"{name}-{condition}"
    if keep and (folder / "facts.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    print(f"Recording {folder.name}", file=sys.stderr, flush=True)
    EXPERIMENTS[name][0](run, condition)


def _holds(result, needed, small):
    if needed == ANY:
        return True
    if needed == HIDDEN:
        return result.verdict == NO_LEAK_FOUND
    return result.verdict == LEAK and (small or result.best.score.accuracy >= needed)


def main():
    args = _arguments()
    chosen = tuple(models.expand(args.model))
    run = Run(args.out.resolve(), args.data, args.small, chosen, args.alpha, not args.no_control)
    jobs = [(name, condition) for name in args.names for condition in EXPERIMENTS[name][1]]
    # Processes, so that no client waits for another's interpreter lock.
    with ProcessPoolExecutor(args.jobs) as pool:
        for recording in [pool.submit(_record, run, *job, args.keep) for job in jobs]:
            recording.result()
    table = [["Experiment", "Verdict", "p", "Best model", "Top-1", "Chance", "As it should be"]]
    for name in args.names:
        for title, result, needed in EXPERIMENTS[name][2](run):
            best = result.best
            table.append(
                [
                    title,
                    result.verdict,
                    summary.probability(result.p_value),
                    best.model,
                    *map(summary.percent, (best.score.accuracy, best.chance)),
                    "yes" if _holds(result, needed, run.small) else "NO",
                ]
            )
    print(summary.aligned(table))
    return any(row[-1] == "NO" for row in table)


if __name__ == "__main__":
    sys.exit(main())
