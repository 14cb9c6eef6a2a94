"""Tenants of one hypaced, and a tunnel beside TCP on a narrow link."""

import base64
import mmap
import os
import random
import signal
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from pacer import abi
from pacer.config import keys
from pacer.lab.hypaced import KEY, Hypaced, eventually
from pacer.lab.servers import dial, echo, read_exactly, tcp_server
from pacer.lab.tunnel import Tunnel, connect


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A provider's hypaced, and a check that one tenant's connection through it is still good."""
    folder = tmp_path_factory.mktemp("host")
    with (
        Hypaced(folder) as daemon,
        tcp_server(echo) as backend,
        Tunnel(
            folder,
            backend,
            "--cover",
            "20mbit",
            "--cover-up",
            "20mbit",
            "--hypaced",
            daemon.path,
        ) as tunnel,
        dial(tunnel.port) as connection,
    ):

        def neighbour_goes_on():
            data = random.Random(1).randbytes(50_000)
            connection.sendall(data)
            assert read_exactly(connection, len(data)) == data
            assert daemon.process.poll() is None

        yield daemon, backend, neighbour_goes_on


def keep_busy(port, stop):
    while not stop.is_set():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 0.05) as connection:
            connection.sendall(bytes(20_000))
            connection.recv(20_000)


@pytest.mark.parametrize("shape", [["--cover", "20mbit"], ["--learn"]], ids=["cover", "exchanges"])
def test_a_tenant_that_scribbles_and_dies(host, tmp_path, shape):
    daemon, backend, neighbour_goes_on = host
    sizes = ["--hypaced", daemon.path, "--flows", 8]
    with Tunnel(tmp_path, backend, *shape, *sizes) as tunnel, ExitStack() as stack:
        gpaced = tunnel.server.daemons()["gpaced"]
        stop = threading.Event()
        thread = threading.Thread(target=keep_busy, args=[tunnel.port, stop])
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        eventually(lambda: tunnel.server.counters()["connections_made"] >= 3)

        with open(f"/proc/{gpaced}/maps") as maps:
            start = next(int(line.split("-")[0], 16) for line in maps if "memfd:" in line)
        memory = stack.enter_context(open(f"/proc/{gpaced}/mem", "r+b", 0))
        os.kill(gpaced, signal.SIGSTOP)
        stack.callback(os.kill, gpaced, signal.SIGKILL)
        noise = random.Random(3)
        for _ in range(30):
            # Small values pass more checks than random ones do.
            top = noise.choice([2, 8, 5000, 1 << 32])
            words = [noise.randrange(top) * noise.randrange(2) for _ in range(11 * 1024)]
            os.pwrite(memory.fileno(), struct.pack(f"{len(words)}I", *words), start)
            os.pwrite(memory.fileno(), b"\xff" * 16640, start + 64)  # kicks every ring
            time.sleep(0.01)
        neighbour_goes_on()
    neighbour_goes_on()


def test_a_tenant_that_reads_nothing_and_empties_its_region(host, tmp_path):
    daemon, _, neighbour_goes_on = host
    tenant = daemon.attach()
    key = tmp_path / "client.key"
    key.touch(0o600)
    key.write_text(keys.PREFIX + base64.b64encode(KEY).decode())
    with connect(tmp_path, key, tenant.serve(spacing_ns=200_000)) as client:
        client.wait_until_up()
        with dial(client.port) as connection, mmap.mmap(tenant.region.fileno(), 0) as mapped:
            for _ in range(50):
                # Each emptying loses blocks, and the flow is reset once there are none left.
                with suppress(ConnectionError):
                    connection.sendall(b"ring the bell")
                mapped.madvise(mmap.MADV_REMOVE)
                time.sleep(0.004)
            assert tenant.bell.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            neighbour_goes_on()
    with pytest.raises(ConnectionError):
        for _ in range(100_000):
            tenant.link.send(bytes(abi.Command(abi.ABI_VERSION, abi.Op.HOST)))
    neighbour_goes_on()
