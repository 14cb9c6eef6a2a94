"""The border: its time for a packet, its rate beside tayga's, and tunnels' beside plain routing."""

import argparse
import json
import shutil
import socket
import time
from contextlib import ExitStack
from statistics import median

from pacer.base.native import NATIVE
from pacer.border import libbpf
from pacer.border.bare import Bare
from pacer.lab import packets, tunnel
from pacer.lab import wireguard as wg
from pacer.lab.campus import CLIENTS, CONFIG, SERVER4, SERVER6, Campus
from pacer.lab.hypaced import eventually

from .goodput import iperf, iperf_server
from .results import Results, interleaved

UDP_SEGMENT = 103
PAYLOAD, TRAIN = 64, 64
TRIES, RUNS = 200, 1000
HELD = CONFIG + 'hold = "1s"\n'
BORDERS = {"plain routing": None, "fresh padding": CONFIG, "padding held for 1 s": HELD}


def flood(sender, to, seconds):
    """The sender's link cuts the trains up, so the router gets single packets at little cost."""
    sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, PAYLOAD)
    train, end = bytes(PAYLOAD * TRAIN), time.monotonic() + seconds
    while time.monotonic() < end:
        sender.sendto(train, to)


def time_a_packet(results, args):
    """The kernel runs the programs over and over on one packet, which goes out and comes back."""
    reply = packets.udp((SERVER4, 53), (CLIENTS[0], 5000), bytes(PAYLOAD))
    with Bare(path=NATIVE / "border-rally.bpf.o") as bare:

        def trial(name):
            bare.rotate()
            program = bare.datapath.programs.program(name)
            # Runs are short, so that most of them have the CPU throughout.
            return median(libbpf.try_out(program, reply, RUNS)[2] for _ in range(TRIES))

        times = interleaved(args.rounds, {n: lambda n=n: trial(n) for n in ("rally", "idle")})
        counts = bare.datapath.counters()
    assert counts["hidden"] == counts["restored"] == args.rounds * TRIES * RUNS // 2
    each = times["rally"].less(times["idle"])
    text = f"{each:.0f} ns, after taking off {times['idle']:.0f} ns for the kernel's loop"
    results.add("Time for a packet, out and back averaged", text, "under 200 ns", each.median < 200)


def start_tayga(campus):
    router, config = campus.borders[0], campus.folder / "tayga.conf"
    config.write_text(
        "tun-device nat\nipv4-addr 192.168.255.1\nipv6-addr 2001:db8:b0::1\n"
        f"map {CLIENTS[0]} 2001:db8:b0::2\nmap {SERVER4} {SERVER6}\n"
    )
    router.run(f"tayga --config {config} --mktun")
    router.run("ip link set nat up")
    router.run(f"ip route add {SERVER4} dev nat")
    campus.enter_context(campus.running(router, "tayga", "--config", config, "--nodetach"))
    eventually(lambda: "LOWER_UP" in router.run("ip link show nat"))


def delivered(start, seconds):
    """Thousands of packets a second that reach the server's link."""
    with Campus() as campus:
        campus.finish_checksums()
        start(campus)
        client, server = campus.udp(campus.client, CLIENTS[0]), campus.udp(campus.server, "::", 9)
        client.sendto(b"", (SERVER4, 9))
        server.recv(1)
        flood(client, (SERVER4, 9), seconds)
        [link] = json.loads(campus.server.run("ip -json -stats link show wire0"))
        return link["stats64"]["rx"]["packets"] / seconds / 1e3


def beside_tayga(results, args):
    starts = {"border": Campus.start, "tayga": start_tayga, "routing": lambda _: None}
    rates = interleaved(args.rounds, {n: lambda s=s: delivered(s, 1) for n, s in starts.items()})
    ratio = rates["border"].over(rates["tayga"])
    text = (
        f"{rates['border']:.0f} thousand: {ratio:.2f} × tayga's {rates['tayga']:.0f}, "
        f"and {rates['border'].over(rates['routing']):.2f} × plain routing"
    )
    results.add("Packets a second", text, "at least 3 × tayga", ratio.median >= 3)


def wireguard(campus, seconds):
    """From the client to the server, which is the end that sees the addresses change."""
    program = shutil.which("wireguard") or "wireguard-go"
    with wg.wireguard(campus, program), iperf_server(wg.CLIENT, campus.client.prefix) as port:
        return iperf(seconds, port, wg.CLIENT, campus.server.prefix)


def pacer(campus, seconds):
    key, far, near = (
        tunnel.make_key(campus.folder / "key"),
        campus.server.prefix,
        campus.client.prefix,
    )
    with iperf_server(prefix=far) as port, ExitStack() as stack:
        shape = ("--cover", "500mbit", "--cover-up", "10mbit")
        server = tunnel.serve(campus.folder, key, port, *shape, listen="[::]:4500", prefix=far)
        stack.enter_context(server)
        client = tunnel.connect(campus.folder, key, f"{SERVER4}:4500", prefix=near)
        stack.enter_context(client).wait_until_up()
        return iperf(seconds, client.port, prefix=near)


def beside_routing(results, args, title, carry):
    def trial(config):
        with Campus() as campus:
            if config:
                campus.start(config)
            return carry(campus, args.seconds)

    rates = interleaved(args.rounds, {n: lambda c=c: trial(c) for n, c in BORDERS.items()})
    plain = rates.pop("plain routing")
    for name, rate in rates.items():
        ratio = rate.over(plain)
        text = f"{ratio:.2f} × plain routing's {plain:.2f} Gbit/s"
        results.add(f"{title}, {name}", text, "at least 0.9 ×", ratio.median >= 0.9)


BENCHMARKS = {
    "time": time_a_packet,
    "tayga": beside_tayga,
    "wireguard": lambda *given: beside_routing(*given, "WireGuard", wireguard),
    "pacer": lambda *given: beside_routing(*given, "Pacer at 500 Mbit/s of cover", pacer),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"(default: {' '.join(BENCHMARKS)})")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="for each tunnel's trial")
    options = parser.parse_args()
    for chosen in options.names or BENCHMARKS:
        BENCHMARKS[chosen](Results(), options)
