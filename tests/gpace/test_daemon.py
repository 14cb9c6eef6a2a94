"""What is gpaced's alone: its process, its control socket, and how libpacer finds it."""

import array
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import stat
import struct
import subprocess
import termios
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import pacer
from gpace.rig import PATIENCE, PLAIN, SMALL, Rig, as_user, eventually, is_reset, receive
from gpace.scenarios import flow, says, twin_of
from pacer import Indication, abi
from pacer.abi import eventlog
from pacer.abi.eventlog import Kind
from pacer.base.errors import InputError
from pacer.base.native import NATIVE
from pacer.lab.namespaces import linked_namespaces
from pacer.runtime.control import Refused
from pacer.runtime.daemons import DaemonControl

STRANGER, SERVER_USER = 54321, 54322
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be several users")


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, "gpaced") as rig:
        yield rig


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "it to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def port_of(rig):
    return rig.backends[PLAIN].getsockname()[1]


def call_indicator_socket(rig):
    rows = Path("/proc/net/unix").read_text().split()
    [name] = {word for word in rows if word.startswith(f"@gpace/{port_of(rig)}/")}
    caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    caller.settimeout(PATIENCE)
    caller.connect("\0" + name[1:])
    return caller


def ask(rig, message, fds):
    """Speak to gpaced as libpacer does. Return the errno, or 0."""
    with call_indicator_socket(rig) as caller:
        caller.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))])
        return -struct.unpack("i", caller.recv(4))[0]


def indicator(version=0):
    return struct.pack("iIII", 0, SMALL, version, 0)


@pytest.mark.parametrize("end", ["client", "server"])
def test_sigkill_ends_streams_in_reset(rig, end):
    with flow(rig, "quick", request=b"GET") as (client, server):
        os.kill(rig.daemons[end]["gpaced"], signal.SIGKILL)
        assert is_reset(client) and is_reset(server)


def test_each_socket_finds_its_own_daemon(rig, tmp_path):
    listener = rig.backends[PLAIN].dup()
    with (
        Rig(tmp_path, "gpaced", backend_listener=listener) as other,
        flow(rig, "cover", request=b"1") as (_, ours),
        flow(other, "quick", request=b"2") as (_, theirs),
    ):
        assert says(ours, SMALL, Indication.UNDER_COVER)
        assert says(theirs, SMALL, Indication.INDICATED)
        eventually(lambda: Kind.INDICATE in {e.kind for e in eventlog.read(other.log)}, "the log")

        # One that has stalled costs its own callers a bounded wait, and the others nothing.
        with stopped(other.daemons["server"]["gpaced"]):
            with pytest.raises(TimeoutError):
                pacer.indicate(theirs, SMALL)
            eventually(lambda: indicates_under_cover(ours), "the other to answer")


def indicates_under_cover(connection):
    try:
        return pacer.indicate(connection, SMALL) == Indication.UNDER_COVER
    except TimeoutError:
        return False


@needs_root
def test_a_server_of_another_user_indicates_and_a_squatter_hears_nothing(rig):
    with as_user(STRANGER):
        squatter = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        squatter.bind(f"\0gpace/{port_of(rig)}/0000000000000000")
        squatter.listen()
    with squatter, flow(rig, "cover", request=b"GET") as (_, server):
        with as_user(SERVER_USER):
            eventually(lambda: indicates_under_cover(server), "an answer")
        assert not select.select([squatter], [], [], 0)[0]

        # The same listener is called for a connection whose other end is the squatter's own.
        with as_user(STRANGER):
            direct = socket.create_connection(("127.0.0.1", port_of(rig)))
        with direct, rig.accept() as accepted, pytest.raises(TimeoutError):
            pacer.indicate(accepted, SMALL)
        assert select.select([squatter], [], [], 0)[0]


def test_only_the_socket_itself_is_authority(rig):
    with flow(rig, "quick", request=b"GET") as (client, server), ExitStack() as stack:
        held = [server.fileno()]
        assert ask(rig, indicator(), []) == ask(rig, indicator(), held * 2) == errno.EINVAL
        assert ask(rig, b"short", held) == ask(rig, indicator() * 2, held) == errno.EINVAL
        assert ask(rig, indicator(version=1), held) == errno.EPROTONOSUPPORT
        assert ask(rig, indicator(), [client.fileno()]) == errno.ENOTCONN
        elsewhere, _ = stack.enter_context(linked_namespaces())
        twin = twin_of(server, elsewhere.socket, stack)
        assert ask(rig, indicator(), [twin.fileno()]) == errno.ENOTCONN
        assert ask(rig, indicator(), held) == 0


def test_commands_go_ahead_to_hypace_and_are_answered_in_order(rig):
    def unread():
        return struct.unpack("i", fcntl.ioctl(control, termios.TIOCOUTQ, bytes(4)))[0]

    ops = [abi.Op.HOST, abi.Op.COUNTERS] * 20 + [abi.Op.STATUS, abi.Op.HOST, 999, abi.Op.HOST]
    commands = [bytes(abi.Command(abi.ABI_VERSION, op)) for op in ops]
    with socket.socket(fileno=os.dup(rig.server.control.fileno())) as control:
        control.settimeout(PATIENCE)
        with stopped(rig.daemons["server"]["hypaced"]):
            for command in commands[:32]:
                control.send(command)
            eventually(lambda: not unread(), "gpaced to pass them on")
            for command in commands[32:]:
                control.send(command)
        answers = [abi.Command.from_buffer_copy(control.recv(abi.COMMAND_BYTES)) for _ in ops]
    assert [answer.op for answer in answers] == ops
    assert [answer.op for answer in answers if answer.result] == [999]


def test_callers_that_dawdle_hold_nothing_up(rig):
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(call_indicator_socket(rig))

        # The last close of this socket waits for a reader that never reads.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        lingering = socket.create_connection(listener.getsockname())
        while select.select([], [lingering], [], 0.1)[1]:
            lingering.send(bytes(1 << 16), socket.MSG_DONTWAIT)
        lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
        with stopped(rig.daemons["server"]["gpaced"]), lingering:
            caller = stack.enter_context(call_indicator_socket(rig))
            socket.send_fds(caller, [indicator()], [lingering.fileno()])

        with flow(rig, "quick", request=b"GET") as (_, server):
            assert ask(rig, indicator(), [server.fileno()]) == 0


def test_running_out_of_descriptors_resets_and_recovers(rig):
    pid = rig.daemons["client"]["gpaced"]
    was = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(set(range(999)) - used), was[1]))
    with pytest.raises(ConnectionResetError), rig.dial("quick") as refused:
        refused.recv(1)
    assert rig.client.control.counters()["connections_refused"] == 1
    resource.prlimit(pid, resource.RLIMIT_NOFILE, was)
    with flow(rig, "quick", request=b"GET"):
        pass


def test_a_full_disk_is_reported_and_tears_no_record(rig):
    pid, control = rig.daemons["server"]["gpaced"], rig.server.control
    was = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (100, was[1]))
    with flow(rig, "quick", request=b"GET") as (client, server):
        assert eventually(lambda: control.guest().log_errno, "the error") == errno.EFBIG
        resource.prlimit(pid, resource.RLIMIT_FSIZE, was)
        server.sendall(b"reply")
        assert receive(client, 5) == b"reply"
    control.call(abi.Op.LOG, abi.Log(-1))
    events = list(eventlog.read(rig.log))
    assert [event.kind for event in events[:3]] == [Kind.START, Kind.OPEN, Kind.RELEASE]
    assert sum(event.value for event in events if event.kind == Kind.WRITE) == 5


def test_two_runs_cannot_share_a_log(rig):
    with pytest.raises(InputError, match="another Pacer is writing"):
        eventlog.open_for_append(rig.log)


@contextmanager
def listening_daemon(path):
    with (
        subprocess.Popen([NATIVE / "gpaced", "--no-priority", "--control", path]) as process,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection,
    ):
        try:
            eventually(lambda: not connection.connect_ex(str(path)), "gpaced to listen")
            yield process, DaemonControl(connection)
        finally:
            process.kill()


def test_control_socket(tmp_path):
    path = tmp_path / "control"
    with listening_daemon(path) as (_, control):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert control.guest().flags == 0
        with pytest.raises(Refused, match="does not know"):
            control.host()
        limits = abi.Limits(abi.ABI_VERSION, 1440, 16, 1, 1, 0, 64, 64, 16)
        request = abi.GuestAttach(limits, abi.Link.HYPACED, bytes(tmp_path / "absent"))
        with pytest.raises(Refused, match="No such file"):
            control.call(abi.Op.ATTACH, request)
        second = subprocess.run([NATIVE / "gpaced", "--control", path], capture_output=True)
        assert second.returncode == 1 and b"in use" in second.stderr

    # That one was killed, and left its socket behind.
    with listening_daemon(path) as (process, _):
        process.terminate()
        assert process.wait() == 0 and not path.exists()


@pytest.mark.parametrize("words", [[], ["--bogus"], ["--control-fd", "3", "more"]])
def test_bad_usage(words):
    result = subprocess.run([NATIVE / "gpaced", *words], capture_output=True, text=True)
    assert result.returncode == 2 and "usage:" in result.stderr
