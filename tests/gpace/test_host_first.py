"""gpaced can't starve its machine (rule 10). No test here really holds real-time priority."""

import ctypes
import errno
import os
import signal
import socket
import struct
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpace.rig import Rig, eventually, receive
from gpace.scenarios import flow
from gpace.test_daemon import ask, call_indicator_socket, indicator, stopped
from pacer.base.native import NATIVE
from pacer.lab.checkout import REPOSITORY

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    words = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", path, HERE / "shim.c"]
    subprocess.run(words, check=True)
    return str(path)


@pytest.mark.parametrize("error", [errno.ENFILE, errno.ENOMEM])
def test_a_listener_rests_through_a_shortage_and_loses_nobody(tmp_path, monkeypatch, shim, error):
    shortage = tmp_path / "shortage"
    monkeypatch.setenv("LD_PRELOAD", shim)
    monkeypatch.setenv("SHORTAGE", str(shortage))
    monkeypatch.setenv("SHORTAGE_ERRNO", str(error))
    with Rig(tmp_path, "gpaced") as rig:
        start = time.monotonic()
        shortage.touch()
        with rig.dial("quick") as client, call_indicator_socket(rig):
            client.sendall(b"GET")
            eventually(lambda: shortage.stat().st_size > 40, "more tries")
            assert shortage.stat().st_size < 2 + 200 * (time.monotonic() - start)
            shortage.unlink()
            with rig.accept() as server:
                assert receive(server, 3) == b"GET"
                assert ask(rig, indicator(), [server.fileno()]) == 0


def lingering_socket(listener):
    """Its last close waits for a reader that never reads."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
    connection.connect(listener.getsockname())
    connection.send(bytes(1 << 16), socket.MSG_DONTWAIT)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    return connection


def test_failed_indicators_start_no_threads_and_leave_no_descriptors(tmp_path):
    with Rig(tmp_path, "gpaced") as rig, ExitStack() as stack:
        pid = rig.daemons["server"]["gpaced"]
        threads, files = (len(os.listdir(f"/proc/{pid}/{kind}")) for kind in ("task", "fd"))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=400))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        with stopped(pid):
            for _ in range(300):
                caller = stack.enter_context(call_indicator_socket(rig))
                with lingering_socket(listener) as connection:
                    socket.send_fds(caller, [indicator()], [connection.fileno()])
        assert struct.unpack("i", caller.recv(4))[0] == -errno.ENOTCONN
        assert len(os.listdir(f"/proc/{pid}/task")) == threads
        eventually(lambda: len(os.listdir(f"/proc/{pid}/fd")) <= files, "all to be closed")
        with flow(rig, "quick", request=b"GET") as (_, server):
            assert ask(rig, indicator(), [server.fileno()]) == 0


def said_by_gpaced(tmp_path, shim, *flags):
    """What it says when its watchdog looks, and finds it busy."""
    control = tmp_path / "control"
    words = [NATIVE / "gpaced", "--control", control, *flags]
    environment = {"LD_PRELOAD": shim, "GREEDY": "1"}
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as process:
        eventually(control.exists, "gpaced to listen")
        if flags:
            # To the main thread, as its timer sends it. Any other has no watchdog.
            assert ctypes.CDLL(None).tgkill(process.pid, process.pid, int(signal.SIGVTALRM)) == 0
        process.terminate()
        return process.stderr.read().splitlines()


def test_stock_settings_ask_for_no_real_time_priority(tmp_path, shim):
    assert said_by_gpaced(tmp_path, shim) == []


def test_a_busy_gpaced_drops_its_priority_and_says_so(tmp_path, shim):
    assert said_by_gpaced(tmp_path, shim, "--priority", "5") == [
        "FIFO 5",
        "OTHER 0",
        "gpaced: warning: dropped real-time priority, after using over 50% of a CPU",
    ]


def test_the_watchdog_stops_a_thread_that_never_rests_and_no_other(tmp_path, shim):
    spinner = tmp_path / "spinner"
    sources = HERE / "spinner.c", REPOSITORY / "hypace/linux/realtime.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", "-o", spinner, *sources], check=True)

    def run(percent, rest_us):
        words = [spinner, str(percent), str(rest_us)]
        done = subprocess.run(words, env={"LD_PRELOAD": shim}, capture_output=True, text=True)
        return done.stdout.strip(), done.stderr.count("OTHER 0")

    assert run(percent=0, rest_us=0) == ("dropped", 1)
    assert run(percent=70, rest_us=1000) == ("held", 0)
