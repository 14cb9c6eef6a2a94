"""Attaching, reservations, the command line, and stopping."""

import errno
import os
import socket
import subprocess

import pytest

from pacer import abi
from pacer.base.native import NATIVE
from pacer.lab.hypaced import Hypaced, eventually, limits, region
from pacer.runtime.control import Refused

Result = abi.Result


@pytest.fixture
def daemon(tmp_path):
    with Hypaced(tmp_path) as started:
        yield started


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({"version": 2}, Result.BAD_VERSION),
        ({"wanted": limits(version=2)}, Result.BAD_VERSION),
        ({"wanted": limits(cell=1441)}, Result.BAD_VALUE),
        ({"wanted": limits(flows=abi.FLOWS_MAX + 1)}, Result.BAD_VALUE),
        ({"core": 2}, Result.BAD_VALUE),
        ({"reserved": (0, 0, 0, 1)}, Result.BAD_VALUE),
    ],
)
def test_a_bad_attach_is_refused(daemon, fields, result):
    tenant = daemon.attach(**fields)
    assert (tenant.answer.result, tenant.answer.version, tenant.bell) == (result, 1, None)
    assert tenant.link.recv(1) == b""


def test_a_region_that_could_fault_is_refused(daemon, tmp_path):
    (tmp_path / "file").write_bytes(bytes(1 << 20))
    with open(tmp_path / "file", "r+b") as file, open("/dev/zero", "r+b", 0) as device:
        for unsafe in (region(seals=0), region(size=4096), file, device):
            answer = daemon.attach(file=unsafe).answer
            assert (answer.result, answer.host_errno) == (Result.HOST_ERROR, errno.EBADF)
    assert daemon.attach().answer.result == Result.OK


def test_reservations_are_kept_and_given_back(tmp_path):
    with Hypaced(tmp_path, "--cells", 100, "--tenant-flows", 16, "--memory-mb", 64) as daemon:
        for too_much in (limits(flows=17), limits(rx_blocks=1 << 14)):
            assert daemon.attach(too_much).answer.result == Result.OVERSUBSCRIBED
        first, second = daemon.attach(), daemon.attach()
        assert (first.answer.result, second.answer.result) == (Result.OK, Result.OVERSUBSCRIBED)
        assert second.answer.cells_per_epoch_left == 36
        assert second.answer.memory_left == (64 << 20) - first.answer.memory
        first.detach()
        assert daemon.attach().answer.result == Result.OK


def test_tenants_are_spread_over_cores(tmp_path):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    with Hypaced(tmp_path, "--cpus", ",".join(map(str, cpus))) as daemon:
        hosts = [(tenant := daemon.attach()).host() for _ in cpus]
        assert [host.cpu for host in hosts] == cpus
        assert daemon.attach(core=len(cpus)).host().cpu == cpus[-1]
        # This process may run there too.
        assert hosts[0].flags & (abi.Host.PINNED | abi.Host.DEDICATED) == abi.Host.PINNED
        client = daemon.attach(core=1)
        client.connect(tenant.serve())
        client.receive()


def test_only_allowed_ports_are_opened(tmp_path):
    with Hypaced(tmp_path, "--ports", "1-2") as daemon:
        tenant = daemon.attach()
        with pytest.raises(Refused) as refused:
            tenant.bind("127.0.0.1:4500")
        assert refused.value.result == Result.OVERSUBSCRIBED
        port = tenant.bind()
        assert tenant.bind(f"127.0.0.1:{port}") == port


def test_a_port_has_one_tenant(daemon):
    first, second = daemon.attach(), daemon.attach()
    address = f"127.0.0.1:{first.bind()}"
    with pytest.raises(Refused) as refused:
        second.bind(address)
    assert refused.value.errno == errno.EADDRINUSE
    first.bind()
    eventually(lambda: first.host())
    second.bind(address)


def test_commands_sent_ahead_are_answered_in_order(daemon):
    tenant = daemon.attach()
    sent = [(1, abi.Op.HOST), (1, 63), (2, abi.Op.HOST), (2, abi.Op.BIND)] * 8
    for version, op in sent:
        tenant.link.send(bytes(abi.Command(version, op)))
    answers = [abi.Command.from_buffer_copy(tenant.link.recv(2048)) for _ in sent]
    expected = [Result.OK, Result.BAD_COMMAND, Result.BAD_VERSION, Result.BAD_VERSION]
    assert [answer.result for answer in answers] == expected * 8


@pytest.mark.parametrize("size", [1, abi.COMMAND_BYTES + 1])
def test_a_message_of_the_wrong_size_ends_the_link(daemon, size):
    tenant = daemon.attach()
    tenant.link.send(bytes(size))
    assert tenant.link.recv(1) == tenant.bell.recv(1) == b""


def test_nothing_is_left_of_tenants_that_have_gone(daemon):
    def held():
        return [len(os.listdir(f"/proc/{daemon.process.pid}/{kind}")) for kind in ("fd", "task")]

    before = held()
    for _ in range(10):
        tenant = daemon.attach()
        tenant.serve()
        tenant.close()
    eventually(lambda: held() == before)
    with open(f"/proc/{daemon.process.pid}/maps") as maps:
        assert "memfd:region" not in maps.read()


@pytest.mark.parametrize("how", ["close", "sigterm"])
def test_peers_are_told_of_the_end(daemon, tmp_path, how):
    with Hypaced(tmp_path, name="far") as far:
        server, client = far.attach(), daemon.attach()
        client.connect(server.serve())
        client.receive()
        if how == "close":
            server.close()
        else:
            far.process.terminate()
            assert far.process.wait(60) == 0
            assert not far.path.exists()
        # The time-out would take 30 s.
        eventually(lambda: client.count("tunnels_lost"), seconds=20)


def test_the_socket_of_a_killed_daemon_is_reused_but_not_a_live_one(daemon, tmp_path):
    assert daemon.path.stat().st_mode & 0o777 == 0o600
    second = subprocess.run([NATIVE / "hypaced", "--socket", daemon.path], capture_output=True)
    assert (second.returncode, b"in use" in second.stderr) == (1, True)
    daemon.process.kill()
    daemon.process.wait()
    with Hypaced(tmp_path) as again:
        assert again.attach().answer.result == Result.OK


def test_a_private_daemon_ends_with_its_link():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        words = [NATIVE / "hypaced", "--link", str(theirs.fileno()), "--priority", "0"]
        process = subprocess.Popen(words, pass_fds=[theirs.fileno()])
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--epoch-us 1ms", "whole number"),
        ("--epoch-us -1", "whole number"),
        ("--guard-us 950", "tenth of the epoch"),
        ("--guard-us 300 --guard-cap-us 200", "not be above"),
        ("--phase-us 1000", "below --epoch-us"),
        ("--ports 9-8", "from 9 to 65535"),
        ("--cpus 0,", "--cpus"),
        ("--cpus 0,0", "twice"),
        ("--cpus 1023", "offline"),
        ("--cipher des", "use openssl"),
        ("--link 99", "SOCK_SEQPACKET"),
        ("--frobnicate", "--help"),
    ],
)
def test_bad_usage(tmp_path, flags, said):
    words = [NATIVE / "hypaced", "--socket", tmp_path / "s", *flags.split()]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
