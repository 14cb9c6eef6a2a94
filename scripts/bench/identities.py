"""Identities: handshakes a second, goodput beside shared keys, and how soon a revocation acts."""

import argparse
import os
import selectors
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from ctypes import byref, create_string_buffer
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pacer import abi
from pacer.abi import handshake as hs
from pacer.config import keys, roster
from pacer.lab import servers
from pacer.lab.instance import PACER
from pacer.lab.traffic import assert_echoes
from pacer.lab.tunnel import Identities, connect, serve

from . import goodput
from .results import Results, Sample, interleaved

OFFERED = 2200  # hellos a second: just under what a server's gate passes
CALLERS, ADDRESSES = 1000, 64
HELLO, CHALLENGE, VERSION = 1, 3, 2


def listing(folder, count, callers=(), as_folder=False):
    """A server's files, with `count` keys in all."""
    ids = Identities(Path(tempfile.mkdtemp(dir=folder)))
    public = [each.public for each in callers]
    public += [os.urandom(hs.KEY) for _ in range(count - 1 - len(public))]
    lines = [roster.Member(f"user{n}", key, None, "").line() for n, key in enumerate(public)]
    if as_folder:
        for number, line in enumerate(lines):
            (ids.clients / f"user{number}.pub").write_text(line)
    else:
        alice = (ids.clients / "alice.pub").read_text().strip()
        ids.serving[-1] = ids.folder / "clients.txt"
        ids.serving[-1].write_text(f"{alice} alice\n{''.join(lines)}")
    return ids


class Crowd:
    """Clients as the protocol's page describes them. Their own work is done outside the timing."""

    def __init__(self, ids, callers, count, new_devices):
        server = keys.load(ids.server_key, keys.PUBLIC)
        self._envelope = AESGCM(hs.envelope_key(server))
        self._greetings, self._hellos, self._answers = [], [], {}
        for n in range(count):
            terms = hs.Terms(1 << 29 | n, 1 << 20, abi.CELL_STOCK, device=n * new_devices)
            terms.serial = n + 1
            greeting, hello = hs.Greeting(), create_string_buffer(hs.GREETING_MAX)
            caller = byref(callers[n % len(callers)].native)
            policy = hs.Policy.KEM_PREFERRED
            assert not hs.library().hs_hello_write(
                byref(greeting), caller, server, policy, byref(terms), hello, len(hello)
            )
            self._greetings.append(greeting)
            self._hellos.append(hello.raw)

    def _send(self, sender, cookie, ticket):
        head, nonce = bytes([HELLO, VERSION]) + ticket.to_bytes(6), os.urandom(12)
        sealed = self._envelope.encrypt(nonce, cookie + self._hellos[ticket], head)
        sender.send(bytes(4) + head + nonce + sealed)

    def _hear(self, sender, cookies):
        packet = sender.recv(abi.CELL_STOCK)
        ticket = int.from_bytes(packet[6:12])
        inside = self._envelope.decrypt(packet[12:24], packet[24:], packet[4:12])
        if packet[4] == CHALLENGE:
            cookies[sender] = inside[:16]
            self._send(sender, cookies[sender], ticket)
        else:
            self._answers[ticket] = inside[16:]

    def call(self, port):
        with ExitStack() as stack:
            selector, senders = stack.enter_context(selectors.DefaultSelector()), []
            for number in range(ADDRESSES):
                senders.append(sender := stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
                sender.bind((f"127.0.1.{1 + number}", 0))
                sender.connect(("127.0.0.1", port))
                selector.register(sender, selectors.EVENT_READ)
            cookies, sent, count = dict.fromkeys(senders, bytes(16)), 0, len(self._hellos)
            began = time.monotonic()
            while (elapsed := time.monotonic() - began) < count / OFFERED + 0.3:
                while sent < min(elapsed * OFFERED, count):
                    self._send(sender := senders[sent % ADDRESSES], cookies[sender], sent)
                    sent += 1
                for key, _ in selector.select(0.001):
                    self._hear(key.fileobj, cookies)

    def sessions(self):
        """How many of the answers give one."""
        library, terms, secret = hs.library(), byref(hs.Terms()), hs.Bytes32()
        made = sum(
            not library.hs_answer_read(
                byref(self._greetings[ticket]), None, answer, len(answer), terms, secret
            )
            for ticket, answer in self._answers.items()
        )
        for greeting in self._greetings:
            library.hs_greeting_end(byref(greeting))
        return made


def _cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def _answered(ids, callers, seconds, new_devices):
    """Handshakes a second, and the tenant's CPU seconds for each."""
    crowd = Crowd(ids, callers, OFFERED * seconds, new_devices)
    cpus = sorted(os.sched_getaffinity(0))
    tunnels = OFFERED * seconds if new_devices else len(callers)
    flags = ["--learn", "--tunnels", tunnels, "--max-devices", tunnels, "--cpu", cpus[-1]]
    with serve(ids.folder, ids, 9, *flags, prefix=["taskset", "-c", str(cpus[0])]) as server:
        port, before = server.port, _cpu_seconds(server.pid)
        os.sched_setaffinity(0, cpus[1:] or cpus)
        crowd.call(port)
        os.sched_setaffinity(0, cpus)
        spent = _cpu_seconds(server.pid) - before
    made = crowd.sessions()
    return made / seconds, spent / max(made, 1)


def handshakes(results, args):
    callers = [keys.Identity.new() for _ in range(CALLERS)]
    few, many = (listing(args.folder, count, callers) for count in (CALLERS + 1, roster.MAX_KEYS))
    cases = {
        "1,000 keys listed": (few, False),
        "100,000 keys listed": (many, False),
        "100,000 keys listed, and each from a new device": (many, True),
    }
    kem = " with ML-KEM" * hs.library().hs_has_kem()
    for case, (ids, new) in cases.items():
        runs = [_answered(ids, callers, args.seconds, new) for _ in range(args.rounds)]
        rate, cost = Sample([run[0] for run in runs]), Sample([run[1] * 1e6 for run in runs])
        results.add(
            f"Handshakes a second{kem}, the tenant on one core, {case}",
            f"{rate:,.0f} of {OFFERED:,} offered; {cost:.0f} µs of the tenant's CPU each",
            "at least 2,000",
            rate.median >= 2000,
        )


def beside_shared_keys(results, args):
    gbit = args.cover or goodput.best_rate(args.folder)

    def trial(identities):
        return lambda: goodput.pacer(args.folder, args.seconds, gbit, identities=identities)[0]

    rates = interleaved(args.rounds, {"identities": trial(True), "shared": trial(False)})
    ratio = rates["identities"].over(rates["shared"])
    results.add(
        "Goodput with identities, and a new session every second",
        f"{ratio:.3f} × the {rates['shared']:.2f} Gbit/s of shared keys, at a cover of {gbit:g}",
        "at least 0.97 ×",
        ratio.median >= 0.97,
    )


def _revoked(ids, backend):
    """Seconds from the change of the list until the client's connection is reset."""
    source = ids.serving[-1]
    changed = ids.clients / "alice.pub" if source.is_dir() else source
    kept = changed.read_text()
    with (
        serve(ids.folder, ids, backend, "--cover", "1mbit") as server,
        connect(ids.folder, ids, server.port) as client,
        servers.dial(client.port) as flow,
    ):
        assert_echoes(flow, 100)
        words = [*PACER, "revoke", "alice", "--allow", source]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL), suppress(ConnectionResetError):
            try:
                flow.recv(1)
            finally:
                seconds = time.time() - source.stat().st_ctime
    changed.write_text(kept)
    return seconds


def revocation(results, args):
    cases = {"one file": (roster.MAX_KEYS, False), "a folder": (10_000, True)}
    with servers.tcp_server(servers.echo) as backend:
        for case, (count, as_folder) in cases.items():
            ids = listing(args.folder, count, as_folder=as_folder)
            seconds = Sample([_revoked(ids, backend) for _ in range(args.rounds)])
            results.add(
                f"From a revocation to the client's reset, with {count:,} keys in {case}",
                f"{seconds:.2f} s",
                "at most 1 s",
                seconds.median <= 1,
            )


def main():
    known = {"handshakes": handshakes, "goodput": beside_shared_keys, "revocation": revocation}
    parser = argparse.ArgumentParser(prog="bench.identities", description=__doc__)
    parser.add_argument("--only", choices=known)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="of each round")
    parser.add_argument("--cover", type=float, metavar="GBIT", help="(default: search)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.folder = Path(folder)
        for name in [args.only] if args.only else known:
            known[name](Results(), args)


main()
