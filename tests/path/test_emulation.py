"""The emulated path does what it is asked. A busy machine only adds delay, so times are floors."""

import socket
import time
from contextlib import contextmanager

import pytest

from pacer.lab.path import SERVER_IPV6, emulated_path

HEADERS = 28


@contextmanager
def udp_path(**settings):
    with (
        emulated_path(**settings) as path,
        path.client.socket(socket.SOCK_DGRAM) as near,
        path.server.socket(socket.SOCK_DGRAM) as far,
    ):
        far.bind((path.server.address, 7))
        near.connect(far.getsockname())
        far.connect(near.getsockname())
        for end in (near, far):
            end.settimeout(30)
        yield path, near, far


def send(end, count, size=4):
    for number in range(count):
        end.send(number.to_bytes(4).ljust(size))


def arrivals(way, end, sent):
    """The numbers that come, once the path has dealt with `sent` packets in all."""
    deadline = time.monotonic() + 30
    while way.delivered + way.lost + way.overflowed + way.filtered < sent:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return [int.from_bytes(end.recv(2000)[:4]) for _ in range(way.delivered)]


def test_each_way_takes_half_of_the_round_trip():
    with udp_path(rtt=0.2) as (_, near, far):
        for sender, receiver in ((near, far), (far, near)):
            start = time.monotonic()
            send(sender, 1)
            receiver.recv(4)
            assert time.monotonic() - start >= 0.1


def test_the_link_has_a_rate_and_its_queue_an_end():
    with udp_path(rate=80_000, queue=0.95) as (path, near, far):
        start = time.monotonic()
        send(near, 50, 1000 - HEADERS)
        got = arrivals(path.up, far, 50)
        assert time.monotonic() - start >= len(got) * 0.1
        assert got[:10] == list(range(10)) and path.up.overflowed == 50 - len(got) > 0
        assert path.up.delivered_bytes == 1000 * len(got)


def test_loss_follows_its_seed():
    def survivors(seed):
        with udp_path(loss=0.25, seed=seed) as (path, near, far):
            send(near, 200)
            return arrivals(path.up, far, 200)

    first = survivors(1)
    assert 130 < len(first) < 170
    assert survivors(1) == first != survivors(2)


@pytest.mark.parametrize("reorder", [0, 0.1])
def test_jitter_keeps_order_and_reordering_does_not(reorder):
    with udp_path(jitter=0.02, reorder=reorder, reorder_delay=1) as (path, near, far):
        send(near, 100)
        got = arrivals(path.up, far, 100)
        assert sorted(got) == list(range(100))
        assert (got != sorted(got)) == bool(reorder)


def test_filters_work_one_way_and_while_it_runs():
    with udp_path() as (path, near, far):
        path.down.max_size = 1000
        path.up.blocked_port = near.getsockname()[1]
        send(far, 3, 1001 - HEADERS)
        send(far, 2, 1000 - HEADERS)
        send(near, 1)
        assert arrivals(path.down, near, 5) == [0, 1]
        assert arrivals(path.up, far, 1) == []
        path.up.blocked_port = 9
        send(near, 1, 1400)
        assert arrivals(path.up, far, 2) == [0]
        with pytest.raises(AttributeError):
            path.set(los=1)


def test_it_carries_tcp_over_ipv6():
    with emulated_path(rtt=0.01) as path, path.server.socket(family=socket.AF_INET6) as listener:
        listener.bind((SERVER_IPV6, 80))
        listener.listen()
        with path.client.dial(80, SERVER_IPV6) as near, listener.accept()[0] as far:
            near.sendall(b"hello")
            assert far.recv(5) == b"hello"
