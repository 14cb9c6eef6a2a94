"""The paper's appendix B: does a tenant's CPU load show in when its batches leave?"""

import json
import os
import subprocess
import sys
import time

import numpy as np

from pacer.attacks import plots, ranktests, summary
from pacer.attacks.formats import capture, pcap
from pacer.attacks.recording.session import Plan
from pacer.attacks.trace import DOWN, Dataset, Trace

from .lab import ANY, TUNNEL_PORT, Lab, judge

EPOCH, GUARD, PHASE = 1_000_000, 250_000, 370_000  # nanoseconds
ONE_CELL_AN_EPOCH = "11.52mbit"
BUILDS = {"masked": "hypaced", "unmasked": "hypaced-unmasked"}
IDLE, SAME_CPU, OTHER_CPU = "no load", "load on the engine's CPU", "load on another CPU"
LOAD_SECONDS = 0.15
# For each line that it reads, it copies more memory than the caches hold.
LOAD = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
source, target = bytearray(b"x") * (48 << 20), bytearray(b"y") * (48 << 20)
for line in sys.stdin:
    end = time.monotonic() + float(line)
    while time.monotonic() < end:
        target[:] = source
    print(flush=True)
"""
STATISTICS = "median", "90th percentile", "missed epochs"


def record_masking(run, build):
    cpus = sorted(os.sched_getaffinity(0))
    with Lab(run, f"masking-{build}") as lab:
        timing = ["--guard-us", GUARD // 1000, "--guard-cap-us", GUARD // 1000]
        timing += ["--phase-us", PHASE // 1000, "--cpus", cpus[-1]]
        engine = lab.hypaced(lab.server, BUILDS[build], *timing)
        # No flow is opened, so nothing need listen at the port that the server is given.
        lab.open_tunnel(1, *engine, "--cover", ONE_CELL_AN_EPOCH, "--cover-up", "20kbit")
        loads = {}
        for label, cpu in (SAME_CPU, cpus[-1]), (OTHER_CPU, cpus[0]):
            words = [sys.executable, "-Sc", LOAD, str(cpu)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            loads[label] = lab.enter_context(subprocess.Popen(words, **pipes))

        def visit(label):
            if label == IDLE:
                time.sleep(LOAD_SECONDS)
            else:
                loads[label].stdin.write(f"{LOAD_SECONDS}\n".encode())
                loads[label].stdout.readline()
            return 0

        # Captures are stamped by the wall clock, and epochs run on the boot clock.
        offset = max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) for _ in range(99))
        (lab.folder / "clock").write_text(str(offset))
        plan = Plan(12 if run.small else 100, 0, LOAD_SECONDS, tail=0.02)
        cells = f"udp src port {TUNNEL_PORT} and greater 1000"
        lab.record(visit, [IDLE, SAME_CPU, OTHER_CPU], plan, cells)


def _visits(folder):
    """For each visit, its label and its batches' nanoseconds from an epoch's start of work."""
    first_cutoff = int((folder / "clock").read_text()) + PHASE - GUARD
    for path in sorted(folder.glob("traces/*/*.pcap")):
        times = pcap.read_frames(path.read_bytes(), str(path)).nanoseconds - first_cutoff
        yield path.parent.name, times - times[0] // EPOCH * EPOCH


def _statistics(times):
    phases, epochs = times % EPOCH, times[-1] // EPOCH + 1
    return [*np.percentile(phases, (50, 90)), 1 - len(np.unique(times // EPOCH)) / epochs]


def _with_boundary(times):
    """A packet up marks the epoch's start, which an observer can infer from the other batches."""
    size = capture.UDP_HEADERS
    return Trace.of(np.append(0, times) / 1e9, [size] + [DOWN * size] * len(times))


def judge_masking(run):
    """Masking on a shared CPU is best effort, so only the unmasked build has a needed result."""
    rng = np.random.default_rng(0)
    table = [["Build", "Secret", "Median", "90%", "Missed epochs", "Differs most in", "p"]]
    panels, figures, on_time = {}, {}, {}
    for build in BUILDS:
        visits = list(_visits(run.out / f"masking-{build}"))
        due = GUARD if build == "masked" else 0
        panels[build] = {}
        every = np.concatenate([times for _, times in visits])
        on_time[build] = float(np.mean((every - GUARD) % EPOCH < EPOCH // 10))
        for load in IDLE, SAME_CPU, OTHER_CPU:
            ours = [times for label, times in visits if label == load]
            late = panels[build][load] = (np.concatenate(ours) % EPOCH - due) % EPOCH / 1e9
            row = [build, load, *(summary.quantity(x, "s") for x in np.percentile(late, (50, 90)))]
            row.append(summary.percent(np.mean([_statistics(times)[2] for times in ours])))
            if load == IDLE:
                table.append([*row, "", ""])
                continue
            pair = [(label, times) for label, times in visits if label in (IDLE, load)]
            labels = np.array([label == load for label, _ in pair], int)
            values = np.array([_statistics(times) for _, times in pair])
            p_values = np.minimum(ranktests.rank_test(values, labels, rng)[0] * len(STATISTICS), 1)
            table.append([*row, STATISTICS[p_values.argmin()], summary.probability(p_values.min())])
            figures[f"{build}, {load}"] = dict(zip(STATISTICS, p_values.tolist(), strict=True))
            name = f"masking-{build}-{'same' if load == SAME_CPU else 'other'}-cpu"
            dataset = Dataset.of((label, _with_boundary(times)) for label, times in pair)
            needed = 0.0 if (build, load, run.small) == ("unmasked", SAME_CPU, False) else ANY
            yield name, judge(run, name, dataset, models=["kfp"]), needed
    print(summary.aligned(table), end="\n\n", file=sys.stderr)
    (run.out / "masking.json").write_text(json.dumps({"p": figures, "at_boundary": on_time}))
    (run.out / "masking.svg").write_bytes(plots.lateness(panels))
