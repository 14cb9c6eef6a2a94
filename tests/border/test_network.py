"""Real sockets and real routers, on both sides of a running border."""

import errno
import socket
import struct

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from pacer.base.native import NATIVE
from pacer.lab.campus import CLIENTS, CONFIG, SERVER4, SERVER6, Campus, counters
from pacer.lab.hypaced import eventually
from pacer.lab.tunnel import pacer

IP_MTU_DISCOVER, IP_MTU, IP_RECVERR, IPV6_RECVERR, UDP_SEGMENT = 10, 14, 11, 25, 103
ALWAYS_DF, SO_NO_CHECK = 2, 11
TO = (SERVER4, 7)


def sockets(campus):
    client = campus.udp(campus.client, CLIENTS[0])
    client.connect(TO)
    return client, campus.udp(campus.server, SERVER6, 7)


def round_trip(client, server, size=10):
    client.send(data := b"\x5a" * size)
    heard, source = server.recvfrom(9000)
    server.sendto(heard, source)
    assert client.recv(9000) == data
    return source


def next_error(sock):
    """The type, the code and the MTU of an ICMP error."""
    with pytest.raises(OSError) as raised:
        sock.recv(1)
    assert raised.value.errno, "no error came"
    control = sock.recvmsg(1, 512, socket.MSG_ERRQUEUE)[1]
    return struct.unpack_from("=5xBBxI", control[0][2])


def test_the_demo():
    done = pacer("demo", "border")
    before, after = done.stdout.split("With `pacer border`")
    assert done.returncode == 0 and before.count("  10.1.0.") == after.count("  [2001:db8:") == 6


def test_checksums_that_the_sender_finished_or_left_or_left_out(campus):
    border = campus.start()
    client, server = sockets(campus)
    campus.finish_checksums()
    round_trip(client, server, 333)
    # Now the router finishes them, and the ends still verify.
    for space, device, state in (
        (campus.client, "wire0", "on"),
        (campus.server, "wire0", "on"),
        (campus.borders[0], "lan", "off"),
        (campus.borders[0], "wan", "off"),
    ):
        space.run(f"ethtool --offload {device} tx {state}")
    round_trip(client, server, 333)

    campus.client.run("ip link set wire0 gso_max_segs 64")
    client.sendmsg([bytes(3000)], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 1000))])
    assert [len(server.recv(9000)) for _ in range(3)] == [1000] * 3
    client.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    round_trip(client, server, 333)
    assert (counters(border)["trains"], counters(border)["checksums_added"]) == (1, 1)


def test_a_client_discovers_the_paths_mtu():
    with Campus(transit=True) as campus:
        campus.finish_checksums()
        border = campus.start()
        client, server = sockets(campus)
        client.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, ALWAYS_DF)
        for size, mtu in ((1472, 1480), (1452, 1380)):
            client.send(bytes(size))
            with pytest.raises(OSError) as raised:
                client.recv(1)
            assert raised.value.errno == errno.EMSGSIZE
            assert client.getsockopt(socket.SOL_IP, IP_MTU) == mtu
            round_trip(client, server, mtu - 28)
            campus.transit.run("ip link set far mtu 1400")
            campus.server.run("ip link set wire0 mtu 1400")
        assert (counters(border)["too_big"], counters(border)["errors_in"]) == (1, 1)

        client.setsockopt(socket.SOL_IP, IP_RECVERR, 1)
        for hops in (1, 2):
            client.setsockopt(socket.SOL_IP, socket.IP_TTL, hops)
            client.send(b"")
            assert next_error(client) == (11, 0, 0)


def test_a_reply_that_is_too_big_for_the_inside(campus):
    """It is fragmented, unless the server holds an address for which it can learn the MTU."""
    campus.borders[0].run("ip link set lan mtu 1300")
    client, server = sockets(campus)
    server.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
    with campus.start():
        server.sendto(bytes(1400), round_trip(client, server))
        assert len(client.recv(9000)) == 1400
    with campus.start(CONFIG + 'hold = "5s"'):
        server.sendto(bytes(1400), round_trip(client, server))
        assert next_error(server) == (2, 0, 1320)


def test_closed_ports_are_reported_both_ways(campus):
    campus.finish_checksums()
    campus.start()
    client, server = sockets(campus)
    source = round_trip(client, server)
    client.connect((SERVER4, 8))
    client.send(b"")
    with pytest.raises(ConnectionRefusedError):
        client.recv(1)
    server.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
    server.sendto(b"", source)
    assert next_error(server) == (1, 4, 0)


def test_fragments_are_refused_both_ways(campus):
    border = campus.start()
    client, server = sockets(campus)
    server.sendto(bytes(2000), round_trip(client, server))
    client.send(bytes(2000))
    eventually(lambda: counters(border)["fragments"] == 4)
    round_trip(client, server)


def headers_of_two_clients(campus, counts):
    """As they reach the server. The clients differ in all that a header can show."""
    server = campus.udp(campus.server, SERVER6, 7)
    clients = [campus.udp(campus.client, address) for address in CLIENTS]
    clients[1].setsockopt(socket.SOL_IP, socket.IP_TTL, 128)
    clients[1].setsockopt(socket.SOL_IP, socket.IP_TOS, 0xB9)
    clients[1].setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    clients[0].sendto(b"", TO)
    server.recv(1)
    with campus.server.socket(socket.SOCK_DGRAM, socket.AF_PACKET) as tap:
        tap.bind(("wire0", 0x86DD))
        tap.settimeout(30)
        labels = np.random.default_rng(1).permutation(np.repeat([0, 1], counts))
        headers = []
        for label in labels:
            clients[label].sendto(b"same", TO)
            while (header := tap.recv(48))[6] != 17:
                pass
            headers.append(header)
    return headers, labels


def accuracy(headers, labels):
    """On as many of each client, shuffled, so that chance is a half."""
    chosen = np.concatenate([np.flatnonzero(labels == label)[:4000] for label in (0, 1)])
    np.random.default_rng(1).shuffle(chosen)
    bits = np.unpackbits(np.array([list(headers[n]) for n in chosen], np.uint8), axis=1)
    forest = RandomForestClassifier(40, random_state=1).fit(bits[:4000], labels[chosen][:4000])
    return forest.score(bits[4000:], labels[chosen][4000:])


def test_sources_are_fresh_and_tell_no_client_from_another(campus):
    campus.finish_checksums()
    campus.start()
    headers, labels = headers_of_two_clients(campus, [100_000, 100_000])
    assert len({header[8:24] for header in headers}) == 200_000
    assert abs(accuracy(headers, labels) - 0.5) < 0.04  # five standard deviations


def test_a_constant_padding_gives_clients_away(campus):
    campus.finish_checksums()
    planted = str(NATIVE / "border-constant.bpf.o")
    campus.start(first=f"import pacer.border.datapath as d; d.OBJECT = d.Path({planted!r})")
    headers, labels = headers_of_two_clients(campus, [4000, 4000])
    assert len({header[8:24] for header in headers}) < 100
    assert accuracy(headers, labels) > 0.95
