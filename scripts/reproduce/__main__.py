"""Run the experiments, and exit with 1 if one does not come out as it should."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pacer.attacks import models, summary
from pacer.attacks.audit import LEAK, NO_LEAK_FOUND

from . import table as accuracies
from .lab import ANY, HIDDEN, REPOSITORY, Run
from .masking import BUILDS, judge_masking, record_masking
from .pages import judge_pages, judge_planted, judge_wide, record_pages, record_wide
from .videos import judge_neighbour, judge_videos, record_neighbour, record_videos

# How to record, in which conditions, and how to judge. A judge yields each audit with its name and
# what is needed of it: HIDDEN, ANY, or a leak and the least accuracy.
EXPERIMENTS = {
    "tor": (None, [], accuracies.judge_tor),
    "videos": (record_videos, ["unshaped", "pacer"], judge_videos),
    "pages": (record_pages, ["unshaped", "pacer"], judge_pages),
    "wide": (record_wide, ["unshaped", "pacer"], judge_wide),
    "planted": (record_pages, ["pacer", "early-release"], judge_planted),
    "neighbour": (record_neighbour, ["unshaped", "pacer"], judge_neighbour),
    "masking": (record_masking, list(BUILDS), judge_masking),
}


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m reproduce", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="EXPERIMENT", help=f"{', '.join(EXPERIMENTS)} (default: all)")
    add("--out", type=Path, default=REPOSITORY / "build/reproduce")
    data = os.environ.get("PACER_DATA") or REPOSITORY.parent / "shared/data"
    add("--data", type=Path, default=data, help="holds videos/ and traces/")
    add("--model", action="append", help="as for `pacer audit`")
    add("--epochs", type=int, help="of each network (default: its own)")
    add("--priority", type=int, default=0, help="real-time, of the engines (default: none)")
    add("--alpha", type=float, default=0.01, help="of each audit")
    add("--no-control", action="store_true", help="skip the training on shuffled labels")
    add("--small", action="store_true", help="two labels and twenty visits")
    add("--jobs", type=int, default=1, help="recordings at a time")
    add("--record-only", action="store_true", help="leave the training to another run, with --keep")
    add("--keep", action="store_true", help="use the recordings that OUT already has")
    args = parser.parse_args()
    args.names = args.names or list(EXPERIMENTS)
    if unknown := set(args.names) - set(EXPERIMENTS):
        parser.error(f"no experiment is named {unknown.pop()}")
    for users, file in (
        ({"videos", "neighbour"}, "videos/longenough.csv"),
        ({"tor"}, accuracies.TOR),
    ):
        if users & set(args.names) and not (args.data / file).exists():
            parser.error(f"{args.data / file} is absent; see Documentation/attack-results.md")
    return args


def _record(run, record, condition, folder):
    shutil.rmtree(folder, ignore_errors=True)
    print(f"Recording {folder.name}", file=sys.stderr, flush=True)
    record(run, condition)


def _record_all(run, args):
    jobs = {}
    for name in args.names:
        record, conditions, _ = EXPERIMENTS[name]
        for condition in conditions:
            folder = run.out / f"{'pages' if name == 'planted' else name}-{condition}"
            if not (args.keep and (folder / "facts.json").exists()):
                jobs[folder] = record, condition, folder
    if jobs and os.geteuid():
        sys.exit("recording needs root, for namespaces, HTB and tcpdump")
    # Processes, so that no client waits for another's interpreter lock.
    with ProcessPoolExecutor(args.jobs) as pool:
        for recording in [pool.submit(_record, run, *job) for job in jobs.values()]:
            recording.result()


def _holds(result, needed, small):
    if needed == ANY:
        return True
    if needed == HIDDEN:
        return result.verdict == NO_LEAK_FOUND
    return result.verdict == LEAK and (small or result.best.score.accuracy >= needed)


def main():
    args = _arguments()
    chosen = tuple(models.expand(args.model))
    method = chosen, args.alpha, not args.no_control, args.epochs, args.priority
    run = Run(args.out.resolve(), args.data, args.small, *method)
    run.out.mkdir(parents=True, exist_ok=True)
    _record_all(run, args)
    if args.record_only:
        return 0
    results = {}
    table = [["Experiment", "Verdict", "p", "Best model", "Top-1", "Chance", "As it should be"]]
    for name in args.names:
        for title, result, needed in EXPERIMENTS[name][2](run):
            best, results[title] = result.best, result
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
    (run.out / "table.md").write_text(accuracies.markdown(results))
    return any(row[-1] == "NO" for row in table)


if __name__ == "__main__":
    sys.exit(main())
