"""UDP services, through `pacer connect` and through the portable client."""

import random
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from pacer.lab import client, servers, tunnel
from pacer.lab.client import Client

SENDERS = 64  # that have a flow at one time


def udp_socket():
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(("127.0.0.1", 0))
    made.settimeout(60)
    return made


@contextmanager
def udp_echo():
    """Yields its port, and the addresses that it has heard from."""
    heard = set()

    def serve():
        while (got := server.recvfrom(65536))[0] != b"stop":
            heard.add(got[1][0])
            server.sendto(*got)

    with udp_socket() as server:
        server.settimeout(None)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield server.getsockname()[1], heard
        server.sendto(b"stop", server.getsockname())
        thread.join()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datagrams")
    [dns] = servers.free_ports(1)
    words = f"/usr/sbin/dnsmasq -d -C /dev/null -R -h -z -a 127.0.0.1 -p {dns}".split()
    with udp_echo() as (echo, heard), servers.program([*words, "-A", "/a.test/192.0.2.7"], dns):
        body = f"""
            [shape.bursts]
            cover = "20mbit"
            burst = "400ms"
            [service]
            0 = {{ to = "127.0.0.1:{echo}", udp = true }}
            1 = {{ to = "127.0.0.1:{dns}", udp = true }}
        """
        config = client.write_server(folder, body)
        invitation = client.invite(config, "alice")
        with tunnel.up(config) as server:
            yield SimpleNamespace(server=server, invitation=invitation, heard=heard)


@pytest.fixture(scope="module", params=["pacer up", "pacer-client"])
def ports(request, host):
    """The local ports of the two services."""
    folder = host.invitation.parent
    if request.param == "pacer up":
        config = folder / "pacer.toml"
        config.write_text(config.read_text().replace(":9000", ":0").replace(":9001", ":0"))
        with tunnel.up(config) as running:
            running.wait_until_up()
            yield [tunnel.port_of(each["address"]) for each in running.status()["bridges"]]
    else:
        flags = ["--udp", "0=0", "--udp", "1=0"]
        with Client(folder / "kept", "run", host.invitation, *flags) as running:
            yield [int(running.wait_for_log(rf"Service {n} is at .*:(\d+)")[1]) for n in (0, 1)]


def test_dig_gets_its_answer(ports):
    words = f"dig -r +short +notcp +time=30 +tries=1 -p {ports[1]} @127.0.0.1 a.test"
    assert subprocess.check_output(words.split(), text=True) == "192.0.2.7\n"


def test_datagrams_keep_their_bounds_past_the_window(ports, host):
    draw = random.Random(1)
    with udp_socket() as sender:
        for size in [0, 1, 1368, 1369, *[65507] * 8, 512]:
            datagram = draw.randbytes(size)
            sender.sendto(datagram, ("127.0.0.1", ports[0]))
            assert sender.recv(65536) == datagram
    assert host.heard == {host.server.status()["tunnels"][0]["source"]}


def test_each_sender_gets_its_own_answers_past_the_limit(ports):
    with ExitStack() as stack:
        senders = [stack.enter_context(udp_socket()) for _ in range(SENDERS + 16)]
        for start in [*range(0, len(senders), 16), 0]:
            some = list(enumerate(senders))[start : start + 16]
            for number, sender in some:
                sender.sendto(b"%d" % number, ("127.0.0.1", ports[0]))
            assert [int(sender.recv(9)) for _, sender in some] == [number for number, _ in some]


def test_a_udp_service_needs_cover(tmp_path):
    key = tunnel.make_key(tmp_path / "a.key")
    words = ["--listen", "127.0.0.1:0", "--to", "127.0.0.1:9", "--udp", "--learn", "--key", key]
    done = tunnel.pacer("serve", *words)
    assert (done.returncode, "a UDP service needs cover" in done.stderr) == (2, True)
