"""The paper's appendix B: does a tenant's CPU load show in when its batches leave?"""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
from scipy import stats

from pacer.attacks import plots, summary
from pacer.attacks.formats import capture, pcap
from pacer.attacks.recording.session import Plan
from pacer.attacks.trace import DOWN, Dataset, Trace
from pacer.lab import servers

from .lab import ANY, TUNNEL_PORT, Lab, inside, judge

EPOCH, GUARD, PHASE = 1_000_000, 250_000, 370_000  # nanoseconds
ONE_CELL_AN_EPOCH = "11.52mbit"
BUILDS = {"masked": "hypaced", "unmasked": "hypaced-unmasked"}
IDLE, SAME_CPU, OTHER_CPU = "no load", "load on the engine's CPU", "load on another CPU"
DATA = "real bytes in the cells"
SECRETS = {SAME_CPU: "same-cpu", OTHER_CPU: "other-cpu", DATA: "data"}
LOAD_SECONDS, DATA_BYTES = 0.15, 190_000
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
        with inside(lab.server):
            listener = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(60)
        cover = "--cover", ONE_CELL_AN_EPOCH, "--cover-up", "20kbit"
        port = lab.open_tunnel(listener.getsockname()[1], *engine, *cover)
        with inside(lab.client):
            reader = lab.enter_context(servers.dial(port))
        writer = lab.enter_context(listener.accept()[0])
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, DATA_BYTES)
        loads = {}
        for label, cpu in (SAME_CPU, cpus[-1]), (OTHER_CPU, cpus[0]):
            words = [sys.executable, "-Sc", LOAD, str(cpu)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            loads[label] = lab.enter_context(subprocess.Popen(words, **pipes))

        def visit(label):
            if label == IDLE:
                time.sleep(LOAD_SECONDS)
            elif label == DATA:
                writer.sendall(bytes(DATA_BYTES))
                servers.read_exactly(reader, DATA_BYTES)
            else:
                loads[label].stdin.write(f"{LOAD_SECONDS}\n".encode())
                loads[label].stdout.readline()
            return 0

        # Captures are stamped by the wall clock, and epochs run on the boot clock.
        offset = max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) for _ in range(99))
        (lab.folder / "clock").write_text(str(offset))
        plan = Plan(10 if run.small else 100, 0, LOAD_SECONDS, tail=0.02)
        cells = f"udp src port {TUNNEL_PORT} and greater 1000"
        lab.record(visit, [IDLE, *SECRETS], plan, cells)


def _visits(folder, label):
    """By round: the nanoseconds of each batch from the start of work on the visit's first epoch."""
    first_cutoff = int((folder / "clock").read_text()) + PHASE - GUARD
    visits = {}
    for path in sorted((folder / "traces" / label).iterdir()):
        times = pcap.read_frames(path.read_bytes(), str(path)).nanoseconds - first_cutoff
        visits[path.stem] = times - times[0] // EPOCH * EPOCH
    return visits


def _statistics(times):
    phases, epochs = times % EPOCH, times[-1] // EPOCH + 1
    return [*np.percentile(phases, (50, 90)), 1 - len(np.unique(times // EPOCH)) / epochs]


def _with_boundary(times):
    """A packet up marks the epoch's start, which an observer can infer from the other batches."""
    size = capture.UDP_HEADERS
    return Trace.of(np.append(0, times) / 1e9, [size] + [DOWN * size] * len(times))


def _paired_test(idle, busy):
    """Wilcoxon's, within each round, which cancels the machine's drift. By statistic, corrected."""
    rounds = sorted(idle.keys() & busy.keys())
    changes = np.array([np.subtract(_statistics(busy[n]), _statistics(idle[n])) for n in rounds])
    p_values = (stats.wilcoxon(column).pvalue if column.any() else 1 for column in changes.T)
    return [min(float(p_value) * len(STATISTICS), 1) for p_value in p_values]


def judge_masking(run):
    """What shows depends on the machine, so this measures and requires nothing."""
    table = [["Build", "Secret", "Median", "90%", "Missed epochs", "Differs most in", "p"]]
    panels, figures, on_time, audits = {}, {}, {}, {}
    for build in BUILDS:
        visits = {label: _visits(run.out / f"masking-{build}", label) for label in (IDLE, *SECRETS)}
        panels[build] = {}
        for label, ours in visits.items():
            phases = np.concatenate(list(ours.values())) % EPOCH
            late = panels[build][label] = (phases - GUARD * (build == "masked")) % EPOCH / 1e9
            row = [build, label, *(summary.quantity(x, "s") for x in np.percentile(late, (50, 90)))]
            row.append(summary.percent(np.mean([_statistics(each)[2] for each in ours.values()])))
            if label == IDLE:
                on_time[build] = float(np.mean((phases - GUARD) % EPOCH < EPOCH // 10))
                table.append([*row, "", ""])
                continue
            p_values = figures[f"{build}, {label}"] = _paired_test(visits[IDLE], ours)
            table.append(
                [*row, STATISTICS[np.argmin(p_values)], summary.probability(min(p_values))]
            )
            audits[f"masking-{build}-{SECRETS[label]}"] = Dataset.of(
                (each, _with_boundary(times))
                for each in (IDLE, label)
                for times in visits[each].values()
            )
    print(summary.aligned(table), end="\n\n", file=sys.stderr)
    (run.out / "masking.json").write_text(json.dumps({"p": figures, "at_boundary": on_time}))
    (run.out / "masking.svg").write_bytes(plots.lateness(panels))
    for name, dataset in audits.items():
        # A small run has too few visits for an audit to say anything.
        if not run.small:
            yield name, judge(run, name, dataset, models=["kfp"]), ANY
