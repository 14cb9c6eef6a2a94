"""The latency of a page and of a small flow, and the cost of doing nothing."""

import json
import random
import socket
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from statistics import median

from pacer.base.units import format_time
from pacer.config import schedule
from pacer.lab import load, servers, sites
from pacer.lab.tunnel import Tunnel, pacer

from .results import Sample, interleaved

PAGES = {"page.html": 75_000, "small.html": 1_000}  # one class
KEPT_ALIVE = 10  # pages a connection
QUICK = ["--epoch", "500us"]
# The slack is two epochs. Learn mode slows the one client, so its pace is no load to keep to.
FIT = ["--miss-rate", "1%", "--rate", "1gbit", "--slack", "1ms", "--any-load"]


def fetch_ms(tls, port, count, pause=0.0):
    """The median time of a page. Each is asked for up to `pause` after the last."""
    times, kind = [], partial(HTTPSConnection, context=tls) if tls else HTTPConnection
    for _ in range(count // KEPT_ALIVE):
        with closing(kind("127.0.0.1", port, timeout=60)) as connection:
            connection.connect()
            for _ in range(KEPT_ALIVE):
                time.sleep(random.uniform(0, pause))
                start = time.perf_counter()
                connection.request("GET", "/page.html")
                assert len(connection.getresponse().read()) == PAGES["page.html"]
                times.append(time.perf_counter() - start)
    return 1000 * median(times)


def fit(folder, tls, backend, site):
    logs = folder / "server.log", folder / "client.log"
    flags = ["--learn", "--log", logs[0], *QUICK]
    with Tunnel(folder, backend, *flags, client_flags=["--log", logs[1], *QUICK]) as tunnel:
        fetch_ms(tls, tunnel.port, 1200)
    load.run_pacer("profile", *logs, *FIT, "-o", site)
    return schedule.load(site)


def verify(folder, scheme, web, tunnel):
    (folder / "urls.txt").write_text("".join(f"{scheme}://localhost/{name}\n" for name in PAGES))
    words = ["--connect-to", f"127.0.0.1:{tunnel.port}", "--cacert", web.cert, "--json"]
    done = pacer("verify", folder / "urls.txt", *words, "--allow", "late_batches")
    if not done.stdout:
        return False, f"could not run: {done.stderr.strip()}"
    report = json.loads(done.stdout)
    counted = {name for end in report["departures"].values() for name in end if end[name]}
    others = ", ".join(sorted(counted - {"late_batches"}))
    said = f"fails: {report['verdict']}" + (f", with {others}" if others else "")
    return report["passed"], "passes" if report["passed"] else said


def page_over(scheme, results, args):
    folder = args.folder / scheme
    root, classes = folder / "site", folder / "classes"
    root.mkdir(parents=True)
    for name, size in PAGES.items():
        (root / name).write_bytes(random.Random(size).randbytes(size))
    load.run_pacer("cluster", root, "--min-size", len(PAGES), "-o", classes)
    site = classes / "site.toml"

    with sites.nginx(folder / "nginx", root, classes) as web:
        backend = getattr(web, scheme)
        tls = ssl.create_default_context(cafile=web.cert) if scheme == "https" else None
        fetch_ms(tls, backend, KEPT_ALIVE)  # libraries start slowly
        fitted = fit(folder, tls, backend, site)
        pause = fitted.grid_ns / 1e9
        with Tunnel(folder, backend, "--schedules", site, *QUICK, client_flags=QUICK) as tunnel:
            trials = {
                "direct": lambda: fetch_ms(tls, backend, 100, pause),
                "Pacer": lambda: fetch_ms(tls, tunnel.port, 100, pause),
                "Pacer, back to back": lambda: fetch_ms(tls, tunnel.port, 100),
            }
            times = interleaved(args.rounds, trials)
            count = tunnel.server.counters()
            passed, said = verify(folder, scheme, web, tunnel)
    results.plots[f"Median latency of a 75 kB page over {scheme.upper()}", "ms"] = times
    added, worst = (times[name].less(times["direct"]) for name in list(trials)[1:])
    misses = (count["overflows"] + count["late_indicators"]) / count["exchanges"]
    results.add(
        f"Latency added to a 75 kB page over {scheme.upper()}, with a fitted schedule",
        f"{added:.1f} ms, or {worst.median:.1f} back to back; {misses:.2%} overflows and late "
        f"indicators; grid {format_time(fitted.grid_ns)}, delay "
        f"{format_time(fitted.classes[1].delay_ns)}; `pacer verify` {said}",
        "at most 10 ms, under 1%, and passes",
        added.median <= 10 and misses < 0.01 and passed,
    )


def page(results, args):
    for scheme in ("http", "https"):
        page_over(scheme, results, args)


def round_trip_ms(connection, seconds):
    times, noise, deadline = [], random.Random(1), time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(noise.uniform(0, 0.005))
        start = time.perf_counter()
        connection.sendall(bytes(200))
        servers.read_exactly(connection, 200)
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


def serve_echo_or_bulk(connection):
    with suppress(OSError):
        if connection.recv(1, socket.MSG_PEEK) != b"B":
            servers.echo(connection)
            return
        while True:
            connection.sendall(bytes(1 << 16))


def small_flow(results, args):
    def alone_and_beside(name, *flags, **options):
        with (
            servers.tcp_server(serve_echo_or_bulk) as port,
            Tunnel(args.folder, port, *flags, relay=True, **options) as tunnel,
            servers.dial(tunnel.port) as connection,
        ):
            tunnel.relay.loss = 0.02

            def beside():
                with bulk(tunnel.port):
                    return round_trip_ms(connection, args.seconds)

            trials = {"alone": lambda: round_trip_ms(connection, args.seconds), "beside": beside}
            times = interleaved(args.rounds, trials)
        ratio = times["beside"].over(times["alone"])
        results.add(
            f"A small flow beside a bulk flow, 2% loss, {name}",
            f"{ratio:.2f} × its median of {times['alone']:.1f} ms alone",
            "at most 1.5 ×",
            ratio.median <= 1.5,
        )

    alone_and_beside("under cover", "--cover", "20mbit")
    alone_and_beside("with exchanges", schedule="[default]\n")


@contextmanager
def bulk(port):
    """A download that has begun, and that lasts for the block."""
    stop = threading.Event()

    def drain():
        while not stop.is_set():
            connection.recv(1 << 20)

    with servers.dial(port) as connection:
        connection.sendall(b"B")
        servers.read_exactly(connection, 200_000)
        thread = threading.Thread(target=drain)
        thread.start()
        yield
        stop.set()
        thread.join()
    time.sleep(1)  # a part that has begun runs to its end


def cpu_ns(instance):
    pids = [instance.pid, *instance.daemons().values()]
    files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files)


def idle(results, args):
    with Tunnel(args.folder, 9, schedule="[default]\n") as tunnel:
        shares = {tunnel.server: [], tunnel.client: []}
        for _ in range(args.rounds):
            time.sleep(0.5)
            before = {end: cpu_ns(end) for end in shares}
            time.sleep(3)
            for end in shares:
                shares[end].append((cpu_ns(end) - before[end]) / 3e9)
    server, client = map(Sample, shares.values())
    text = f"client {client:.2%} of a core; server {server:.2%}"
    results.add("An idle tunnel", text, "under 1%", max(client.median, server.median) < 0.01)
