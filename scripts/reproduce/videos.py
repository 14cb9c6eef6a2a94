"""The paper's section 6.4 and appendix A: which video of one cluster is being played?"""

import csv
import socket
import subprocess
import sys
import time
from collections import defaultdict

from pacer.attacks.recording.session import Plan
from pacer.attacks.trace import Dataset
from pacer.lab.player import play

from .lab import HIDDEN, PROBE_PORT, Lab, cluster, inside, judge, load, url

RENDITION = "1000k"
SEGMENT_SECONDS = 0.08  # in place of 2
SPACING = "150us"  # 80% of the link
WINDOW = 0.002  # the paper's 50 ms, compressed as the segments are
PAPERS_NEIGHBOUR = 0.818
# The socket's buffer keeps a tenth of a second of probes queued, and blocks the sender after that.
PROBER = """
import socket, sys, time
probe = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
probe.setsockopt(socket.SOL_SOCKET, 32, 1 << 20)  # SO_SNDBUFFORCE
probe.connect((sys.argv[1], int(sys.argv[2])))
end, payload = time.monotonic() + float(sys.argv[3]), bytes(1400)
while time.monotonic() < end:
    for _ in range(1000):
        probe.send(payload)
"""


def _library(run, folder, segments):
    """Cluster the starts of all videos, and make files for the cluster that has fewest bytes."""
    with (run.data / "videos/longenough.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[1] == RENDITION and int(row[2]) < segments]
    with (folder / "videos.csv").open("w") as file:
        csv.writer(file).writerows([["video", "rendition", "segment", "bytes"], *rows])
    plan = cluster(folder / "videos.csv", folder, SPACING, "--min-size", 10)
    clusters = defaultdict(list)
    with (plan / "segments.csv").open() as file:
        for row in csv.DictReader(file):
            clusters[row["cluster"]].append(row)
    videos = defaultdict(list)
    for row in min(clusters.values(), key=lambda rows: sum(int(row["bytes"]) for row in rows)):
        path = folder / "site" / row["name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(int(row["bytes"])))
        videos[f"video{row['video']}"].append(url(row["name"]))
    return plan, dict(list(videos.items())[: 2 if run.small else 10])


def record_videos(run, shaped):
    segments = 2 if run.small else 8
    with Lab(run, f"videos-{shaped}") as lab:
        plan, videos = _library(run, lab.folder, segments)
        client = lab.serve(lab.folder / "site", plan if shaped == "pacer" else None)

        def visit(video):
            with client.visit() as fetch:
                sizes = play(lambda name: range(fetch(name)), videos[video], SEGMENT_SECONDS).sizes
            return sum(sizes)

        seconds = 0.06 * segments + 0.3
        lab.record(visit, videos, Plan(20 if run.small else 40, 0, seconds, tail=0.1))


def record_neighbour(run, shaped):
    segments, repeat = (2, 20) if run.small else (6, 40)
    with Lab(run, f"neighbour-{shaped}") as lab:
        plan, videos = _library(run, lab.folder, segments)
        client = lab.serve(lab.folder / "site", plan if shaped == "pacer" else None)

        def visit(video):
            start, received = time.monotonic(), 0
            with client.visit() as fetch:
                for number, name in enumerate(videos[video]):
                    time.sleep(max(0, start + number * SEGMENT_SECONDS - time.monotonic()))
                    received += fetch(name)
            return received

        seconds = SEGMENT_SECONDS * segments + (0.15 if shaped == "pacer" else 0.08)
        with inside(lab.client):
            sink = lab.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            sink.bind((lab.client.address, PROBE_PORT))
        at_most = 60 + 3 * seconds * repeat * len(videos)
        words = [sys.executable, "-Sc", PROBER, lab.client.address, PROBE_PORT, at_most]
        prober = lab.enter_context(subprocess.Popen([*lab.server.prefix, *map(str, words)]))
        lab.callback(prober.terminate)
        lab.record(visit, videos, Plan(repeat, 0, seconds, 0.08), f"udp port {PROBE_PORT}", 64)


def judge_videos(run):
    for shaped in "unshaped", "pacer":
        everything = load(run, f"videos-{shaped}")
        sets = {f"videos-{shaped}": (everything, 0.95)}
        if not run.small:
            four = (pair for pair in everything.items() if pair[0] in everything.names[:4])
            sets[f"videos-4-{shaped}"] = Dataset.of(four), 0.99
        for name, (dataset, needed) in sets.items():
            yield (
                name,
                judge(run, name, dataset, WINDOW),
                needed if shaped == "unshaped" else HIDDEN,
            )


def judge_neighbour(run):
    for shaped, needed in ("unshaped", PAPERS_NEIGHBOUR), ("pacer", HIDDEN):
        name = f"neighbour-{shaped}"
        yield name, judge(run, name, load(run, name), WINDOW), needed
