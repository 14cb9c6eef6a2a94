"""One TCP stream, measured by iperf3, through Pacer's cover, stunnel and wireguard-go."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pacer.lab import servers
from pacer.lab.hypaced import eventually, flood, private_memory
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.tunnel import Tunnel

from .results import Sample, interleaved

WARM_UP = 1  # seconds
RATES = (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6)  # Gbit/s of cover


def iperf(seconds, port, host="127.0.0.1", prefix=()):
    """Gbit/s that a client receives."""
    words = ["iperf3", "-c", host, "-p", port, "--reverse", "--json", "-O", WARM_UP, "-t", seconds]
    printed = subprocess.check_output([*prefix, *map(str, words)], timeout=seconds + 60)
    return json.loads(printed)["end"]["sum_received"]["bits_per_second"] / 1e9


@contextmanager
def running(*words, **options):
    with subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def iperf_server(host="127.0.0.1", prefix=()):
    [port] = servers.free_ports(1)
    words = [*prefix, "iperf3", "--server", "--one-off", "--forceflush", "-B", host, "-p", port]
    with running(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        yield port


def cover_flags(gbit, epoch_us=1000, guard_us=None):
    """For each end. The guard is fixed, at what a batch of that rate needs."""
    cells = gbit * 1000 * epoch_us / (8 * 1440)
    guard = f"{guard_us or min(round(60 + 1.25 * cells), epoch_us * 8 // 10)}us"
    engine = ["--epoch", f"{epoch_us}us", "--guard", guard, "--guard-cap", guard, "--priority", 10]
    cpus = sorted(os.sched_getaffinity(0))
    shape = ["--cover", f"{gbit * 1000:.0f}mbit", "--cover-up", "1mbit"]
    return [*shape, *engine, "--cpu", cpus[0]], [*engine, "--cpu", cpus[-1]]


def pacer(folder, seconds, gbit, **timing):
    """Returns Gbit/s, and the share of batches that were late."""
    server, client = cover_flags(gbit, **timing)
    with iperf_server() as port, Tunnel(folder, port, *server, client_flags=client) as tunnel:
        rate = iperf(seconds, tunnel.port)
        ends = [end.counters() for end in (tunnel.server, tunnel.client)]
    return rate, sum(end["late_batches"] for end in ends) / sum(end["batches"] for end in ends)


def stunnel(folder, seconds):
    cert, key = servers.certificate(folder)
    middle, local = servers.free_ports(2)
    with iperf_server() as port, ExitStack() as stack:
        for name, accept, connect, lines in (
            ("server", middle, port, f"cert = {cert}\nkey = {key}"),
            ("client", local, middle, "client = yes"),
        ):
            (folder / f"{name}.conf").write_text(
                f"foreground = quiet\npid =\nsyslog = no\n[{name}]\n{lines}\n"
                f"accept = 127.0.0.1:{accept}\nconnect = 127.0.0.1:{connect}\n"
            )
            stack.enter_context(running("stunnel4", folder / f"{name}.conf"))
        for each in (middle, local):
            eventually(lambda each=each: f":{each:04X} 00000000:0000 0A" in listening())
        return iperf(seconds, local)


def listening():
    return Path("/proc/net/tcp").read_text()


def wg(*words, given=None):
    return subprocess.check_output(["wg", *words], input=given, text=True).strip()


def wireguard(folder, seconds, program):
    secrets = [wg("genkey") for _ in range(2)]
    with linked_namespaces() as sides, ExitStack() as stack:
        for ours, side in enumerate(sides):
            theirs, device = 1 - ours, f"wg{os.getpid()}-{ours}"
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            stack.enter_context(running(*side.prefix, program, "-f", device, **quiet))
            eventually(Path(f"/var/run/wireguard/{device}.sock").exists)
            (folder / "wg.key").touch(0o600)
            (folder / "wg.key").write_text(secrets[ours])
            side.run(
                f"wg set {device} listen-port 51820 private-key {folder / 'wg.key'} "
                f"peer {wg('pubkey', given=secrets[theirs])} allowed-ips 10.0.0.0/24 "
                f"endpoint {sides[theirs].address}:51820"
            )
            side.run(f"ip address add 10.0.0.{ours + 1}/24 dev {device}")
            side.run(f"ip link set {device} up")
        with iperf_server("10.0.0.2", sides[1].prefix) as port:
            return iperf(seconds, port, "10.0.0.2", sides[0].prefix)


def best_rate(folder):
    """Cover has a set rate, and one that the machine can't keep only makes batches late."""
    best = 0, RATES[0]
    for gbit in RATES:
        goodput, _ = pacer(folder, 1, gbit)
        best = max(best, (goodput, gbit))
        if goodput < 0.7 * gbit and gbit > best[1]:
            break
    return best[1]


def one_stream(results, args):
    gbit, late = args.cover or best_rate(args.folder), []

    def ours():
        rate, share = pacer(args.folder, args.seconds, gbit)
        late.append(share)
        return rate

    trials = {"Pacer": ours, "stunnel": lambda: stunnel(args.folder, args.seconds)}
    if args.wireguard and not os.geteuid():
        trials["wireguard-go"] = lambda: wireguard(args.folder, args.seconds, args.wireguard)
    rates = interleaved(args.rounds, trials)
    results.plots["Goodput of one stream", "Gbit/s"] = rates
    text = f"{rates['Pacer']:.2f} Gbit/s at a cover of {gbit:g}; {Sample(late):.1%} of batches late"
    results.add("Goodput of one stream under cover", text)
    for peer, least in (("wireguard-go", 1.0), ("stunnel", 0.5)):
        if peer not in rates:
            results.add(f"Beside {peer}", "not measured: it needs root, and Go 1.23 or later")
            continue
        ratio = rates["Pacer"].over(rates[peer])
        text = f"{ratio:.2f} × its {rates[peer]:.2f} Gbit/s"
        results.add(f"Beside {peer}", text, f"at least {least} ×", ratio.median >= least)


def under_flood(results, args):
    server, client = cover_flags(0.5)
    rates, offered, growth = {False: [], True: []}, [], []
    for _ in range(args.rounds):
        for flooded in rates:
            with ExitStack() as stack:
                port = stack.enter_context(iperf_server())
                tunnel = stack.enter_context(
                    Tunnel(args.folder, port, *server, client_flags=client)
                )
                hypaced = tunnel.server.daemons()["hypaced"]
                before = private_memory(hypaced)
                if flooded:
                    sent = stack.enter_context(flood("127.0.0.1", tunnel.server_port))
                started = time.monotonic()
                rates[flooded].append(iperf(args.seconds, tunnel.port))
                if flooded:
                    offered.append(sent[0] / (time.monotonic() - started) / 1e6)
                    growth.append((private_memory(hypaced) - before) / 1e3)
    results.add(
        "Goodput at 500 Mbit/s of cover, with the server's port flooded",
        f"{Sample(rates[True]).over(Sample(rates[False])):.2f} × that without, under "
        f"{Sample(offered):.1f} million junk packets a second; memory grew {max(growth):.0f} kB",
    )
