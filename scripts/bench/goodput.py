"""One TCP stream, by iperf3, through cover, the last release, stunnel and wireguard-go."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pacer.lab import servers
from pacer.lab.checkout import Unavailable
from pacer.lab.hypaced import eventually, flood, private_memory
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.release import release_prefix
from pacer.lab.tunnel import Tunnel

from .peers import NO_WIREGUARD, running, wireguard_between
from .results import Sample, interleaved

WARM_UP = 1  # seconds
RATES = (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6)  # Gbit/s of cover


def iperf(seconds, port, host="127.0.0.1", prefix=()):
    """Gbit/s that a client receives."""
    words = ["iperf3", "-c", host, "-p", port, "--reverse", "--json", "-O", WARM_UP, "-t", seconds]
    printed = subprocess.check_output([*prefix, *map(str, words)], timeout=seconds + 60)
    return json.loads(printed)["end"]["sum_received"]["bits_per_second"] / 1e9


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
    engine = ["--epoch", f"{epoch_us}us", "--guard", guard, "--guard-cap", guard]
    cpus = sorted(os.sched_getaffinity(0))
    shape = ["--cover", f"{gbit * 1000:.0f}mbit", "--cover-up", "1mbit"]
    return [*shape, *engine, "--cpu", cpus[0]], [*engine, "--cpu", cpus[-1]]


def pacer(folder, seconds, gbit, prefix=(), veth=False, identities=False):
    """Returns Gbit/s, and the share of batches that were late."""
    server, client = cover_flags(gbit)
    client += ["--renew", "1s"] * identities
    with ExitStack() as stack:
        sides = stack.enter_context(linked_namespaces()) if veth else None
        near, far = (side.prefix for side in sides) if sides else ((), ())
        port = stack.enter_context(iperf_server(prefix=far))
        where = {"between": sides, "prefixes": (prefix, prefix), "identities": identities}
        tunnel = stack.enter_context(Tunnel(folder, port, *server, client_flags=client, **where))
        rate = iperf(seconds, tunnel.port, prefix=near)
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


def wireguard(folder, seconds, program):
    with (
        linked_namespaces() as sides,
        wireguard_between(folder, sides, program) as host,
        iperf_server(host, sides[1].prefix) as port,
    ):
        return iperf(seconds, port, host, sides[0].prefix)


def best_rate(folder, **where):
    """Cover has a set rate, and one that the machine can't keep only makes batches late."""
    best = 0, RATES[0]
    for gbit in RATES:
        goodput, _ = pacer(folder, 1, gbit, **where)
        best = max(best, (goodput, gbit))
        if goodput < 0.7 * gbit and gbit > best[1]:
            break
    return best[1]


class Cover:
    """A trial, at the rate of cover that suits it best."""

    def __init__(self, args, **where):
        self._args, self._where, self._late = args, where, []
        self._gbit = args.cover or best_rate(args.folder, **where)

    def __call__(self):
        rate, late = pacer(self._args.folder, self._args.seconds, self._gbit, **self._where)
        self._late.append(late)
        return rate

    def __str__(self):
        return f"at a cover of {self._gbit:g}; {Sample(self._late):.1%} of batches late"


def compare(results, link, trials, rounds, targets):
    rates = interleaved(rounds, trials)
    results.plots[f"Goodput of one stream, {link}", "Gbit/s"] = rates
    text = f"{rates['Pacer']:.2f} Gbit/s {trials['Pacer']}"
    results.add(f"Goodput of one stream under cover, {link}", text)
    for peer, least in targets.items():
        ratio = rates["Pacer"].over(rates[peer])
        text = f"{ratio:.2f} × its {rates[peer]:.2f} Gbit/s"
        text += f" {trials[peer]}" if isinstance(trials[peer], Cover) else ""
        results.add(f"Beside {peer}", text, f"at least {least} ×", ratio.median >= least)


def on_loopback(results, args):
    trials = {
        "Pacer": Cover(args),
        "the last release": Cover(args, prefix=release_prefix()),
        "stunnel": lambda: stunnel(args.folder, args.seconds),
    }
    compare(results, "on loopback", trials, args.rounds, {"the last release": 1.0, "stunnel": 0.5})


def on_veth(results, args):
    if not args.wireguard:
        raise Unavailable(NO_WIREGUARD)
    trials = {
        "Pacer": Cover(args, veth=True),
        "wireguard-go": lambda: wireguard(args.folder, args.seconds, args.wireguard),
    }
    compare(results, "over a veth pair", trials, args.rounds, {"wireguard-go": 1.0})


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
