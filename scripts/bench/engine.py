"""The engine's own costs, from hypace-meter, and hypaced on several cores."""

import os
import time
from statistics import median

from pacer import abi
from pacer.lab.hypaced import Hypaced, limits
from pacer.runtime import meter

from .results import Sample, interleaved

CELLS = 256  # an epoch
CHUNK = 20  # epochs; the median of chunks leaves out the machine's stalls
REPLY = 56  # cells: a 75 kB page
ENGINE = ("server_prepare", "server_finish")
PAPER_GBIT = 3.8


def read(**load):
    return meter.measure(cells=CELLS, epochs=600, bare=1, priority=0, **load)


def cost(reading, *steps):
    """Nanoseconds for each full cell that the server sent."""
    spent, sent = reading.total(*steps), reading.columns["server_sent"]
    chunks = (slice(at, at + CHUNK) for at in range(0, len(sent), CHUNK))
    return median(sum(spent[chunk]) / sum(sent[chunk]) for chunk in chunks)


def one_core(results, args):
    pairs = [(read(), read(cipher="openssl")) for _ in range(args.rounds)]
    readings, with_openssl = zip(*pairs, strict=True)
    ours = Sample([cost(each, *ENGINE, "server_read", "server_send") for each in readings])
    bare = Sample([cost(each, "bare") for each in readings])
    ratio, gbit = bare.over(ours), Sample([8 * abi.CELL_STOCK / ns for ns in ours.values])
    results.add(
        "One core sending full cells: fill, encrypt, send",
        f"{ratio:.2f} × the bare loop; {gbit:.1f} Gbit/s, beside the paper's {PAPER_GBIT}",
        "at least 0.6 ×",
        ratio.median >= 0.6,
    )
    slow = Sample([cost(each, *ENGINE) for each in with_openssl])
    fast = Sample([cost(each, *ENGINE) for each in readings])
    text = f"{fast:.0f} ns with {readings[0].cipher}; {slow:.0f} ns with OpenSSL"
    results.add("The engine's cost a cell, one flow", text)

    columns = readings[0].columns
    payload = sum(columns["client_received"]) / sum(columns["server_sent"])
    v4, v6 = (payload / (abi.CELL_STOCK + headers) for headers in (28, 48))
    text = f"{v4:.1%} of the IPv4 packet; {v6:.1%} over IPv6"
    results.add("Payload in a full cell", text, "at least 92%", v4 >= 0.92)


def many_flows(results, args):
    many = {"tunnels": 1000, "flows": 10_000}
    loads = {
        "one flow": {},
        "10,000 flows, exchanges": {**many, "reply": REPLY},
        "10,000 flows, cover": many,
        "100 flows": {"flows": 100, "reply": REPLY},
        "100 flows, 10,000 idle": {"flows": 100, "idle_flows": 10_000, "reply": REPLY},
    }
    memory = {}

    def trial(name):
        """In units of the bare loop, which ran between the same epochs."""
        reading = read(**loads[name])
        memory[name] = reading.memory / 1e6
        return cost(reading, *ENGINE) / cost(reading, "bare")

    costs = interleaved(args.rounds, {name: lambda name=name: trial(name) for name in loads})
    results.plots["The engine's cost a cell", "× the bare loop"] = costs
    for name, text, most in (
        ("10,000 flows, exchanges", "fetching 75 kB pages", 1.5),
        ("10,000 flows, cover", "all under cover, one cell at a time", 2.5),
    ):
        ratio = costs[name].over(costs["one flow"])
        title = f"The engine's cost a cell, 1,000 tunnels and 10,000 flows, {text}"
        results.add(
            title, f"{ratio:.2f} × that of one flow", f"at most {most} ×", ratio.median <= most
        )
    ratio = costs["100 flows, 10,000 idle"].over(costs["100 flows"])
    title = "An epoch's cost with 10,000 idle flows"
    results.add(title, f"{ratio:.2f} × that with none", "at most 1.1 ×", ratio.median <= 1.1)
    one, thousand = memory["100 flows, 10,000 idle"], memory["10,000 flows, cover"]
    text = f"{one:.1f} MB; {thousand:.1f} MB with 1,000 tunnels as well"
    results.add("The engine's memory at 10,000 flows", text, "under 20 MB", one < 20)


def saturate(folder, cpus):
    """Gbit/s of cells that two tunnels deliver, with both ends of each on one core."""
    wanted = limits(cells_per_epoch=2048, in_flight=16384)
    with Hypaced(folder, "--cpus", ",".join(map(str, cpus)), "--guard-us", 900) as daemon:
        ends = []
        for core in (1, len(cpus)):
            server, client = (daemon.attach(wanted, core=core) for _ in range(2))
            client.connect(server.serve(spacing_ns=1000))
            ends += server, client
        time.sleep(0.5)
        marks = []
        for pause in (1, 0):
            marks.append((sum(end.count("cells_received") for end in ends), time.monotonic()))
            time.sleep(pause)
    cells, seconds = (after - before for before, after in zip(*marks, strict=True))
    return cells * abi.CELL_STOCK * 8 / seconds / 1e9


def cores(results, args):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    trials = {n: lambda n=n: saturate(args.folder, cpus[:n]) for n in (1, 2)}
    rates = interleaved(args.rounds, trials)
    text = f"{rates[2].over(rates[1]):.2f} × one core; {rates[2]:.1f} Gbit/s sent and received"
    results.add("Two saturated tunnels, split between two cores of one hypaced", text)
