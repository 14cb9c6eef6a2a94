"""One host's nginx: handshakes a second, time to the first byte, and time to stop."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from cryptography.hazmat.primitives.asymmetric import rsa

from pacer.keycentre import admin, lab
from pacer.keycentre.node import abi, sockets
from pacer.lab.path import emulated_path
from pacer.service import certificates

TARGETS = {"p256": 0.75, "rsa2048": 0.85}
RTT = 0.040


def cpu_seconds(pids):
    """Of all their threads. The number is that of clock_getcpuclockid(3)."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def family(pid):
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def load(port, pids, cpu):
    """Handshakes a second, and the CPU time that `pids` spent on each."""
    words = f"taskset -c {cpu} wrk -t1 -c8 -d1s -H".split() + ["Connection: close"]
    before = cpu_seconds(pids)
    report = subprocess.check_output([*words, f"https://127.0.0.1:{port}/"], text=True)
    count = int(re.search(r"(\d+) requests in", report)[1])
    rate = float(re.search(r"Requests/sec: +(\S+)", report)[1])
    return rate, (cpu_seconds(pids) - before) / count


def handshakes(servers, helpers, rounds):
    """The server and all that signs for it share one CPU, and the client has another."""
    cpus = sorted(os.sched_getaffinity(0))
    pids = {store: server.pids() + helpers * (store != "file") for store, server in servers.items()}
    for pid in {pid for each in pids.values() for pid in each}:
        for task in os.listdir(f"/proc/{pid}/task"):
            os.sched_setaffinity(int(task), cpus[:1])
    print(f"\nFull TLS 1.3 handshakes with X25519 in nginx, on one CPU; medians of {rounds} rounds")
    print("key      store    a second  ratio   CPU each  ratio")
    for kind, target in TARGETS.items():
        runs = [
            {s: load(web.ports[f"{kind}-{s}"], pids[s], cpus[-1]) for s, web in servers.items()}
            for _ in range(rounds)
        ]
        for store in servers:
            rate, cost = (median(run[store][n] for run in runs) for n in (0, 1))
            by_rate = median(run[store][0] / run["file"][0] for run in runs)
            by_cost = median(run["file"][1] / run[store][1] for run in runs)
            wanted = f"  (target {target})" if store == "process" else ""
            figures = f"{rate:8.0f}  {by_rate:5.2f}  {cost * 1000:6.2f} ms  {by_cost:5.2f}"
            print(f"{kind:<8} {store:<8} {figures}{wanted}", flush=True)
            if wanted:
                # The client may be what limits the rate, so it is the CPU time that must pass.
                yield by_cost >= target


def far_store(stack, host, folder):
    """A node's folder whose process store is a round trip away, over a connection kept open."""
    path = stack.enter_context(emulated_path(RTT))
    listener = stack.enter_context(path.server.socket())
    listener.bind((path.server.address, 7443))
    listener.listen()
    near = stack.enter_context(path.client.dial(7443, path.server.address))
    far = stack.enter_context(listener.accept()[0])
    store = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    store.connect(str(host.runtime / abi.SOCKETS["process"]))

    def relay(client, server):
        with suppress(OSError):
            while request := client.recv(1024):
                server.send(request)
                client.send(server.recv(1024))

    threading.Thread(target=relay, args=[far, store], daemon=True).start()
    folder.mkdir()
    shutil.copy(host.runtime / abi.OBJECTS, folder)
    door = sockets.listen(folder / abi.SOCKETS["process"], socket.SOCK_SEQPACKET)
    sockets.serve(door, [], lambda client: relay(client, near))
    return host.environment | {"PACER_KEYS_DIR": str(folder)}


def first_byte(port, certificate):
    words = ["curl", "-sf", "-o", os.devnull, "-w", "%{time_starttransfer}", "--noproxy", "*"]
    words += ["--cacert", certificate, "--resolve", f"{lab.HOST}:{port}:127.0.0.1"]
    return float(subprocess.check_output([*words, f"https://{lab.HOST}:{port}/"]))


def run(stack, folder, args):
    factory = lab.Factory(folder / "factory")
    host = lab.Host(stack, folder / "edge", factory.make(folder / "edge/chip"))
    home = lab.Home(stack, folder / "home", [factory.issuer]).start()
    host.configure(admin.invite(home.records, "edge", "edge", None))
    host.start()
    host.agent.wait_to_say("(check: grant)")
    admin.record(home.records, "v1", "edge", None)
    keys = {"p256": certificates.new_key(), "rsa2048": rsa.generate_private_key(65537, 2048)}
    sites, trusted = {"file": {}, "process": {}, "tpm": {}}, {}
    for kind, key in keys.items():
        files = sites["file"][f"{kind}-file"] = folder / f"{kind}.crt", folder / f"{kind}.key"
        certificates.issue(None, [lab.HOST], key=key).write(*files)
        for store in ("process", "tpm"):
            name = f"{kind}-{store}"
            trusted[name] = home.add(name, key).certificate
            admin.grant(home.records, name, "edge", ["v1"], store)
            sites[store][name] = host.site(name)
    host.wait_for(*trusted)
    servers = {
        store: lab.nginx(stack, folder / store, each, {} if store == "file" else host.environment)
        for store, each in sites.items()
    }
    helpers = [*family(host.agent.process.pid), host.tpm.process.pid]
    met = list(handshakes(servers, helpers, args.rounds))

    name = "p256-process"
    away = lab.nginx(
        stack, folder / "web", sites["process"], far_store(stack, host, folder / "far")
    )
    ports = servers["process"].ports[name], away.ports[name]
    pairs = [[first_byte(port, host.site(name)[0]) for port in ports] for _ in range(41)]
    here, there = (median(column) * 1000 for column in zip(*pairs, strict=True))
    print(f"\nFirst byte with the key on the host: {here:.1f} ms")
    print(f"Signing at a centre {RTT * 1000:.0f} ms away (emulated): {there:.1f} ms")
    print(f"The key on the host is {(there - here) / RTT / 1000:.2f} round trips sooner")

    began = time.monotonic()
    admin.revoke(home.records, "node", "edge")
    lab.until(lambda: not lab.serves(ports[0], trusted[name]), "the node to stop")
    stopped = time.monotonic() - began
    print(f"\nA revoked node stops serving after {stopped:.2f} s (target 5)")
    return [*met, there - here >= 0.95 * RTT * 1000, stopped <= 5]
