"""Pacer's relays beside a private Tor network, at the same time, on twin sets of emulated links.

    web users  --+
                 +-- first -- middle -- exit, with the web server
    bulk users --+

Each box is a network namespace with no route out, and each user has a circuit of its own.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy

from pacer.lab.namespaces import Namespace
from pacer.lab.path import emulated_path
from pacer.lab.servers import read_exactly, tcp_server
from pacer.relay.testbed import ENGINE, Testbed

WEB, BULK = 320 << 10, 5 << 20
PAUSE = 1, 9  # seconds
RELAYS = ("first", "middle", "exit")
MACHINES = ("web", "bulk")
ADDRESS = {name: f"10.{n}.0.1" for n, name in enumerate(RELAYS + MACHINES, 1)}
LINKS = (("web", "first"), ("bulk", "first"), ("first", "middle"), ("middle", "exit"))
TOWARDS = {  # each box's neighbours: for particular boxes, and then for the rest of ours
    "web": ({}, "first"),
    "bulk": ({}, "first"),
    "first": ({"web", "bulk"}, "middle"),
    "middle": ({"exit"}, "first"),
    "exit": ({}, "middle"),
}
PROXY_PORT = 1080


def serve(connection):
    with suppress(EOFError):
        connection.sendall(bytes(int(read_exactly(connection, 16))))


class Internet:
    def __init__(self, stack, args):
        self.boxes = {
            name: Namespace(stack, ["unshare", "--net"], ADDRESS[name]) for name in ADDRESS
        }
        self.paths = []
        for box in self.boxes.values():
            box.run("ip link set lo up")
            box.run(f"ip address add {box.address}/32 dev lo")
            box.run(f"sysctl net.ipv4.ip_forward=1 net.ipv4.tcp_congestion_control={args.tcp}")
        for near, far in LINKS:
            path = stack.enter_context(emulated_path(args.rtt / 1000, rate=args.mbit * 1e6))
            self.paths.append(path)
            for end, name, other in ((path.client, near, far), (path.server, far, near)):
                end.run(f"ip link set wire netns {self.boxes[name].pid} name to-{other}")
                self.boxes[name].run(f"ip link set to-{other} up")
        for name, (near, rest) in TOWARDS.items():
            for target, way in [("10.0.0.0/8", rest), *((ADDRESS[each], each) for each in near)]:
                self.boxes[name].run(f"ip route add {target} dev to-{way} src {ADDRESS[name]}")
        listener = self.boxes["exit"].socket()
        self.port = stack.enter_context(tcp_server(serve, "0.0.0.0", listener))


def start_pacer(stack, folder, net, args):
    # With its headers and acknowledgements, cover takes 97% of a link.
    cover = {"cover": f"{args.mbit * 0.94:.2f}mbit", "cover_up": "2mbit"}
    engine = ENGINE | {"epoch": "2ms", "guard": "150us", "guard_cap": "300us"}
    network = stack.enter_context(Testbed(folder / "pacer"))
    network.prefixes = {name: box.prefix for name, box in net.boxes.items()}
    own = {
        "first": {"links": ["middle"], "clients": {"keys": "clients", **cover}},
        "middle": {"links": ["exit"]},
        "exit": {"links": [], "exit": [f"127.0.0.0/8:{net.port}"]},
    }
    for name in RELAYS:
        network.add_relay(name, tunnel=f"{ADDRESS[name]}:4600", engine=engine, **cover, **own[name])
    for name in MACHINES:
        network.add_client(name, proxy=f"127.0.0.1:{PROXY_PORT}", engine=engine)
    network.publish()
    network.start()


def start_tor(stack, folder, net):
    """The three relays are also the authorities. All that a test network allows is left stock."""
    common = [
        "TestingTorNetwork 1",
        "Log notice stdout",
        f"__OwningControllerProcess {os.getpid()}",
    ]
    common += ["PathsNeededToBuildCircuits 0.25", "UseMicrodescriptors 0"]
    own, prints = {}, {}
    for name in RELAYS:
        keys = folder / name / "keys"
        keys.mkdir(0o700, parents=True)
        (folder / name).chmod(0o700)
        files = [
            keys / f"authority_{each}" for each in ("identity_key", "signing_key", "certificate")
        ]
        words = ["tor-gencert", "--create-identity-key", "--passphrase-fd", "0"]
        words += [word for pair in zip(("-i", "-s", "-c"), files, strict=True) for word in pair]
        subprocess.run(words, input=b"\n", check=True, capture_output=True)
        words = ["tor", "--quiet", "-f", "/dev/null", "--allow-missing-torrc", "--list-fingerprint"]
        words += ["--DataDirectory", folder / name, "--ORPort", "1", "--Nickname", name]
        subprocess.run([*net.boxes[name].prefix, *words], check=True, capture_output=True)
        prints[name] = (folder / name / "fingerprint").read_text().split()[1]
        v3 = files[2].read_text().partition("fingerprint ")[2].split()[0]
        common.append(
            f"DirAuthority {name} orport=9001 v3ident={v3} {ADDRESS[name]}:9030 {prints[name]}"
        )
        own[name] = [
            f"Nickname {name}",
            f"Address {ADDRESS[name]}",
            "SocksPort 0",
            "ContactInfo none",
        ]
        own[name] += ["ORPort 9001 IPv4Only", "DirPort 9030", "AssumeReachable 1"]
        own[name] += ["AuthoritativeDirectory 1", "V3AuthoritativeDirectory 1"]
        own[name] += ["TestingV3AuthInitialVotingInterval 10", "V3AuthVotingInterval 20"]
        own[name] += [f"{each} 2" for each in ("V3AuthVoteDelay", "V3AuthDistDelay")]
        own[name] += [f"TestingV3AuthInitial{each}Delay 2" for each in ("Vote", "Dist")]
        own[name] += ["TestingDirAuthVoteGuard *", f"TestingDirAuthVoteExit {ADDRESS['exit']}"]
        own[name] += ["ExitRelay 1", "ExitPolicy accept *:*"] if name == "exit" else ["ExitRelay 0"]
    for name in MACHINES:
        own[name] = [f"SocksPort {PROXY_PORT} IsolateDestAddr", "ClientRejectInternalAddresses 0"]
        own[name] += [f"EntryNodes {prints['first']}", f"ExitNodes {prints['exit']}"]
    for name, lines in own.items():
        torrc = folder / f"{name}.torrc"
        torrc.write_text("\n".join([*common, f"DataDirectory {folder / name}", *lines, ""]))
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        tor = subprocess.Popen(
            [*net.boxes[name].prefix, "tor", "-f", torrc], stdout=log, stderr=log
        )
        stack.enter_context(tor)
        stack.callback(tor.kill)


def fetch(port, user, size, eager):
    """Seconds to the first byte and to the last. An eager client, as Tor Browser is, sends its
    request without waiting for the proxy's answer; curl and Chromium wait."""
    began, request = time.monotonic(), b"%16d" % size
    with socket.create_connection(("127.0.0.1", PROXY_PORT), 100) as proxy:
        proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.sendall(b"\5\1\0")
        read_exactly(proxy, 2)
        proxy.sendall(b"\5\1\0\1" + bytes([127, 0, 1, user]) + port.to_bytes(2) + request * eager)
        if read_exactly(proxy, 10)[1]:
            raise ConnectionRefusedError
        proxy.sendall(request * (not eager))
        read_exactly(proxy, 1)
        first = time.monotonic() - began
        read_exactly(proxy, size - 1)
    return first, time.monotonic() - began


def act_as_users(port, machine, count):
    """Runs in a client's namespace, and prints a line for each fetch, until its input ends."""

    def user(number):
        chance, eager = random.Random(number), number % 2
        while True:
            if machine == "web":
                time.sleep(chance.uniform(*PAUSE))
                eager = not eager
            kind, began = "bulk" if machine == "bulk" else ("web", "eager")[eager], time.time()
            try:
                first, last = fetch(
                    port, number, WEB if machine == "web" else BULK, kind == "eager"
                )
            except (OSError, EOFError):
                kind, first, last = "failed", 0, 0
            os.write(1, f"{kind} {began} {first} {last}\n".encode())

    def warm(number):
        for _ in range(120):
            with suppress(OSError, EOFError):
                return fetch(port, number, 1, False)
            time.sleep(1)
        os._exit(1)

    warming = [threading.Thread(target=warm, args=[1 + n]) for n in range(count)]
    for thread in warming:
        thread.start()
    for thread in warming:
        thread.join()
    print("ready", flush=True)
    sys.stdin.readline()
    for number in range(count):
        threading.Thread(target=user, args=[1 + number], daemon=True).start()
    sys.stdin.read()


def report(loss, begin, end, fetches):
    found = {name: defaultdict(list) for name in fetches}
    for name, lines in fetches.items():
        for kind, began, first, last in map(str.split, lines):
            # A long download counts where its middle falls.
            if begin <= float(began) + float(last) / 2 * (kind == "bulk") < end:
                found[name][kind].append((float(first), float(last)))
    print(f"\n| {loss:g}% loss on each link | Tor | Pacer | Change | Fetches |\n|{' --- |' * 5}")
    for title, kind, column, percentile in (
        ("Web, first byte, 75th percentile", "web", 0, 75),
        ("Web, download, 75th percentile", "web", 1, 75),
        ("Eager web, first byte, 75th percentile", "eager", 0, 75),
        ("Eager web, download, 75th percentile", "eager", 1, 75),
        ("Bulk, download, median", "bulk", 1, 50),
    ):
        times = [[each[column] for each in found[name][kind]] for name in ("tor", "pacer")]
        tor, ours = (numpy.percentile(each or [numpy.nan], percentile) for each in times)
        counts = " and ".join(str(len(each)) for each in times)
        print(f"| {title} | {tor:.3f} s | {ours:.3f} s | {ours / tor - 1:+.0%} | {counts} |")
    print(
        "Failed fetches:",
        ", ".join(f"{name} {len(each['failed'])}" for name, each in found.items()),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=70, help="at each loss")
    parser.add_argument("--loss", type=float, nargs="+", default=[0, 1], help="percent, each way")
    parser.add_argument("--mbit", type=float, default=20, help="each link's rate")
    parser.add_argument("--rtt", type=float, default=40, help="each link's, in milliseconds")
    parser.add_argument("--web", type=int, default=18, help="users")
    parser.add_argument("--bulk", type=int, default=2, help="users")
    parser.add_argument("--tcp", default="bbr", help="the kernel's congestion control, for Tor")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for configurations and logs")
    args = parser.parse_args()
    if os.geteuid():
        sys.exit("this needs root, to join many network namespaces")
    print(subprocess.check_output(["tor", "--version"], text=True).partition("\n")[0])

    with ExitStack() as stack:
        folder = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nets = {name: Internet(stack, args) for name in ("tor", "pacer")}
        start_tor(stack, folder / "tor", nets["tor"])
        start_pacer(stack, folder, nets["pacer"], args)
        users = []
        for name, net in nets.items():
            for machine in MACHINES:
                call = f"act_as_users({net.port}, {machine!r}, {getattr(args, machine)})"
                words = [sys.executable, "-c", f"from bench.relay import *; {call}"]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                users.append(
                    (name, subprocess.Popen([*net.boxes[machine].prefix, *words], **pipes))
                )
                stack.enter_context(users[-1][1])
                stack.callback(users[-1][1].kill)
        for name, process in users:
            if not process.stdout.readline():
                sys.exit(f"{name} did not come up; run again with --keep, and read the logs")
        fetches, rounds = {name: [] for name in nets}, []
        for name, process in users:
            print(file=process.stdin, flush=True)
            threading.Thread(
                target=fetches[name].extend, args=[process.stdout], daemon=True
            ).start()
        for loss in args.loss:
            for path in (path for net in nets.values() for path in net.paths):
                path.set(loss=loss / 100)
            begin = time.time() + 5  # by then the queues have settled
            time.sleep(5 + args.seconds)
            rounds.append((loss, begin, time.time()))
        time.sleep(8)  # for the last web fetches to end
        for each in rounds:
            report(*each, {name: list(lines) for name, lines in fetches.items()})


if __name__ == "__main__":
    main()
