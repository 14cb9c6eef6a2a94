"""Real programs, out through one border and back through another whose clock is a second ahead."""

import hashlib
import re
import time
from contextlib import ExitStack

from pacer.lab import servers, tunnel
from pacer.lab import wireguard as wg
from pacer.lab.campus import CLIENTS, CONFIG, SERVER4, Campus, counters
from pacer.lab.hypaced import eventually
from pacer.lab.traffic import noise

AHEAD = "import time; now = time.time_ns; time.time_ns = lambda: now() + 10**9"
ROTATIONS, SECONDS = 10, 5
CHUNK = 200_000


def hash_chunks(connection):
    with connection.makefile("rb") as reader:
        while chunk := reader.read(CHUNK):
            connection.sendall(hashlib.sha256(chunk).digest() + chunk)


def assert_carries(connection, seed):
    connection.sendall(chunk := noise(CHUNK, seed))
    digest, back = (servers.read_exactly(connection, size) for size in (32, CHUNK))
    assert digest == hashlib.sha256(back).digest() == hashlib.sha256(chunk).digest()


def chrony(campus):
    """-x and -Q keep both ends from setting the clock. Return a function that asks the time."""
    common = ["-u", "root", "-f", "/dev/null", "cmdport 0", "bindcmdaddress /"]
    serving = ["-x", "-d", *common, f"pidfile {campus.folder}/ntp.pid", "local stratum 5", "allow"]
    campus.enter_context(campus.running(campus.server, "chronyd", *serving))
    eventually(lambda: ":123 " in campus.server.run("ss -6lun"))

    def offset():
        asking = [f"pidfile {campus.folder}/ask.pid", f"server {SERVER4} iburst maxsamples 1"]
        with campus.running(campus.client, "chronyd", "-x", "-Q", *common, *asking) as process:
            assert process.wait(60) == 0
        return float(re.findall(r"wrong by (\S+)", (campus.folder / "chronyd.log").read_text())[-1])

    return offset


def pacer_tunnels(campus, stack, to):
    """One with a shared key, and one with identities and cookies. Yield the clients' ports."""
    folder, far, near = campus.folder, campus.server.prefix, campus.client.prefix
    ids = tunnel.Identities(folder)
    ids.serving.append("--allow-anyone")
    for port, key in ((4500, tunnel.make_key(folder / "key")), (4501, ids)):
        flags = ("--cover", "10mbit", *tunnel.CALM)
        server = tunnel.serve(folder, key, to, *flags, listen=f"[::]:{port}", prefix=far)
        stack.enter_context(server)
        client = tunnel.connect(folder, key, f"{SERVER4}:{port}", *tunnel.CALM, prefix=near)
        stack.enter_context(client).wait_until_up()
        yield client.port
    assert server.counters()["cookies_sent"]


def test_dig_chrony_wireguard_and_pacer_across_ten_rotations():
    with Campus(borders=2) as campus, ExitStack() as stack:
        campus.finish_checksums()
        strict = CONFIG.replace('"pass"', '"drop"')
        out, back = campus.start(strict), campus.start(strict, which=1, first=AHEAD)

        hosts = campus.folder / "hosts"
        hosts.write_text("".join(f"192.0.2.{n} host{n}.example\n" for n in range(200)))
        stack.enter_context(campus.dns_server(hosts))
        eventually(lambda: ":53 " in campus.server.run("ss -6lun"))
        clock_offset = chrony(campus)

        port = stack.enter_context(servers.tcp_server(hash_chunks, "", campus.server.socket()))
        stack.enter_context(wg.wireguard(campus))
        streams = [campus.client.dial(port, wg.SERVER)]
        streams += [campus.client.dial(entrance) for entrance in pacer_tunnels(campus, stack, port)]
        streams = [stack.enter_context(stream) for stream in streams]

        end, rounds = time.monotonic() + ROTATIONS * SECONDS, 0
        while time.monotonic() < end:
            rounds += 1
            dig = f"dig -r +short +tries=1 +timeout=30 @{SERVER4} host{rounds}.example"
            assert campus.client.run(dig) == f"192.0.2.{rounds}\n"
            assert abs(clock_offset()) < 1
            for stream in streams:
                assert_carries(stream, rounds)
            time.sleep(0.5)

        log = (campus.folder / "dnsmasq.log").read_text()
        askers = re.findall(r"query\[A\] \S+ from (\S+)", log)
        assert len(set(askers)) == rounds and all(a.startswith("2001:db8:b0:") for a in askers)
        assert CLIENTS[0] not in log
        first, second = counters(out), counters(back)
        assert first["hidden"] > 1000 < second["restored"]
        assert first["restored"] == second["hidden"] == 0
        for name in ("forged", "no_key", "malformed", "failed", "departures"):
            assert first[name] == second[name] == 0, name
