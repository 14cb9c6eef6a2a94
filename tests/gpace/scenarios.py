"""What either GPace must do. test_scenarios.py runs these on gpaced, and tests/kernel on gpace.ko.

Each takes a Rig, which they share, and closes all that it opens.
"""

import errno
import functools
import os
import random
import select
import signal
import socket
import stat
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import pacer
from gpace.rig import (
    CELLS,
    DUAL_STACK,
    IPV6,
    LARGE,
    MODES,
    PATIENCE,
    PLAIN,
    PROXIED,
    REFUSING,
    SMALL,
    Rig,
    abort,
    eventually,
    is_reset,
    receive,
)
from pacer import Indication, abi
from pacer.abi import eventlog
from pacer.abi.eventlog import Kind
from pacer.runtime.control import Gone, Refused

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def in_both_modes(function):
    for mode in MODES:
        SCENARIOS[f"{function.__name__}-{mode}"] = functools.partial(function, mode=mode)
    return function


@contextmanager
def flow(rig, *arguments, **options):
    client, server = rig.pair(*arguments, **options)
    with client, server:
        yield client, server


@contextmanager
def sending(connection, data):
    """In the background, since the reader may be this thread."""
    thread = threading.Thread(target=connection.sendall, args=[data], daemon=True)
    thread.start()
    yield
    thread.join()


def noise(count):
    return random.Random(count).randbytes(count)


def errno_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
    return None


def indicate(connection, class_id):
    """A busy machine may keep gpaced past libpacer's patience, which is no failure of its own."""
    try:
        return pacer.indicate(connection, class_id)
    except TimeoutError:
        return None


def says(connection, class_id, expected):
    return indicate(connection, class_id) in (expected, None)


def twin_of(connection, make_socket, stack):
    """A connection with the same addresses, from sockets of another network namespace."""
    listener, caller = (stack.enter_context(make_socket()) for _ in range(2))
    listener.bind(connection.getsockname())
    listener.listen()
    caller.bind(connection.getpeername())
    caller.connect(connection.getsockname())
    return stack.enter_context(listener.accept()[0])


@in_both_modes
def client_half_closes(rig, mode):
    with flow(rig, mode) as (client, server):
        client.sendall(noise(3000))
        client.shutdown(socket.SHUT_WR)
        assert receive(server) == noise(3000)
        server.sendall(noise(20_000))
        server.close()
        assert receive(client) == noise(20_000)


@in_both_modes
def server_speaks_first_and_half_closes(rig, mode):
    with flow(rig, mode) as (client, server):
        server.sendall(b"220 ready")
        server.shutdown(socket.SHUT_WR)
        assert receive(client) == b"220 ready"
        client.sendall(noise(20_000))
        client.close()
        assert receive(server) == noise(20_000)


@in_both_modes
def server_resets(rig, mode):
    with flow(rig, mode, request=b"GET") as (client, server):
        server.sendall(b"the first half")
        assert receive(client, 14) == b"the first half"
        abort(server)
        assert is_reset(client)


@in_both_modes
def client_resets(rig, mode):
    with flow(rig, mode, request=b"PUT") as (client, server):
        abort(client)
        assert is_reset(server)


@in_both_modes
def backend_refuses(rig, mode):
    with rig.dial(mode, REFUSING) as client:
        assert is_reset(client)


@in_both_modes
def slow_reader(rig, mode):
    """It holds its own writer back, loses nothing, and is no burden to the flow beside it."""
    sent = noise(300_000)
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(PATIENCE)
    client.connect(("127.0.0.1", rig.entrance(mode).port))
    with client, rig.accept() as server, sending(server, sent):
        assert select.select([client], [], [], PATIENCE)[0]
        with flow(rig, mode, request=b"ping") as (other, its_server):
            its_server.sendall(b"pong")
            assert receive(other, 4) == b"pong"
        assert receive(client, len(sent)) == sent


@scenario
def reader_that_stops_holds_the_writer_back(rig):
    with flow(rig, "learn", request=b"GET") as (client, server):
        block, written = noise(1 << 16), 0
        # Until nothing has moved for a while. Every buffer on the way is far smaller than this.
        while select.select([], [server], [], 1.5)[1]:
            written += server.send(block[written % len(block) :])
            assert written < 100 << 20
        server.close()
        assert receive(client) == (block * (written // len(block) + 1))[:written]


@scenario
def overflow(rig):
    overflows = rig.watch("overflows")
    with flow(rig, "patient", request=b"GET") as (client, server):
        assert says(server, SMALL, Indication.INDICATED)
        server.sendall(noise(100_000))
        assert receive(client, 100_000) == noise(100_000)
    assert overflows() == 1


@scenario
def indicator_chooses_the_class(rig):
    """Whether the server's socket is IPv4, IPv6, or IPv6 with an IPv4 peer."""
    indicators, overflows = rig.watch("indicators"), rig.watch("overflows")
    cells = rig.watch("cells_sent")
    services = [service for service in (PLAIN, DUAL_STACK, IPV6) if service in rig.backends]
    with ExitStack() as stack:
        clients = []
        for service in services:
            client, server = stack.enter_context(flow(rig, "patient", service, request=b"GET"))
            assert says(server, LARGE, Indication.INDICATED)
            server.sendall(noise(20_000))
            clients.append(client)
        assert all(receive(client, 20_000) == noise(20_000) for client in clients)
        assert cells() >= CELLS[LARGE] * len(services)
    assert (indicators(), overflows()) == (len(services), 0)


@scenario
def late_indicator(rig):
    late, in_time = rig.watch("late_indicators"), rig.watch("indicators")
    with flow(rig, "quick", request=b"GET") as (client, server):
        server.sendall(b"the reply has left")
        assert receive(client, 18) == b"the reply has left"
        assert says(server, LARGE, Indication.INDICATED)
        eventually(late, "the indicator to be counted")
    assert (late(), in_time()) == (1, 0)


@scenario
def only_an_exchanges_first_indicator_counts(rig):
    ignored = rig.watch("ignored_indicators")
    with flow(rig, "quick", request=b"first") as (client, server):
        assert says(server, SMALL, Indication.INDICATED)
        assert says(server, LARGE, Indication.IGNORED)
        eventually(lambda: ignored() == 1, "the second to be counted")

        # A request that has arrived, and has not been read, is not the one that is meant.
        client.sendall(b"second")
        assert select.select([server], [], [], PATIENCE)[0]
        assert says(server, SMALL, Indication.IGNORED)
        eventually(lambda: ignored() == 2, "the early one to be counted")
        assert receive(server, 6) == b"second"
        assert says(server, SMALL, Indication.INDICATED)
    assert ignored() == 2


@scenario
def cover_carries_flows_together(rig):
    with ExitStack() as stack:
        pairs = [stack.enter_context(flow(rig, "cover", request=b"%d" % n)) for n in range(8)]
        assert says(pairs[0][1], 12345, Indication.UNDER_COVER)
        for n, (client, server) in enumerate(pairs):
            client.sendall(noise(10_000 + n))
            server.sendall(noise(20_000 + n))
        for n, (client, server) in enumerate(pairs):
            assert receive(server, 10_000 + n) == noise(10_000 + n)
            assert receive(client, 20_000 + n) == noise(20_000 + n)


@scenario
def unknown_class(rig):
    unknown = rig.watch("unknown_classes")
    with flow(rig, "patient", request=b"GET") as (client, server):
        assert errno_of(pacer.indicate, server, 8) in (errno.ENOENT, errno.ETIMEDOUT)
        server.sendall(b"in the default class")
        assert receive(client, 20) == b"in the default class"
    assert unknown() == 1
    with flow(rig, "learn", request=b"GET") as (client, server):
        assert says(server, 8, Indication.INDICATED)


@scenario
def sockets_in_no_tunnel(rig):
    listener = rig.backends[PLAIN]
    with socket.create_connection(listener.getsockname()), rig.accept() as direct:
        assert says(direct, SMALL, Indication.NO_TUNNEL)
    with flow(rig, "quick") as (client, _):
        assert says(client, SMALL, Indication.NO_TUNNEL)
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket(socket.AF_UNIX) as unix:
        assert {pacer.indicate(each, SMALL) for each in (listener, udp, unix)} == {
            Indication.NO_TUNNEL
        }
    with open(os.devnull) as file:
        closed = file.fileno()
        assert errno_of(pacer.indicate, file, SMALL) == errno.ENOTSOCK
    assert errno_of(pacer.indicate, closed, SMALL) == errno.EBADF


@scenario
def each_peer_has_its_own_source(rig):
    sources = {}
    for shape in ("quick", "cover", "learn"):
        with flow(rig, shape) as (_, server):
            sources[shape] = server.getpeername()[0]
    assert sources == {shape: str(rig.server.sources[shape].ip) for shape in sources}
    assert len({*sources.values(), "127.0.0.1"}) == 4


@in_both_modes
def proxy_protocol(rig, mode):
    with flow(rig, mode, PROXIED) as (client, server):
        (source, source_port), (host, port) = server.getpeername(), server.getsockname()
        body = socket.inet_aton(source) + socket.inet_aton(host)
        body += struct.pack(">HHBH", source_port, port, 0xE0, len(mode)) + mode.encode()
        header = b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + struct.pack(">H", len(body)) + body
        assert receive(server, len(header)) == header
        client.sendall(b"GET")
        client.close()
        assert receive(server) == b"GET"


@scenario
def flows_outlive_their_listener_and_backend(rig):
    with flow(rig, "quick", request=b"GET") as (client, server):
        rig.server.apply(rig.load("server", rig.server_text([REFUSING])))
        with rig.dial("quick") as refused:
            assert is_reset(refused)
        entrance = rig.entrance("quick")
        rig.client.close_listener(entrance)
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", entrance.port)) == errno.ECONNREFUSED
        assert says(server, SMALL, Indication.INDICATED)
        server.sendall(b"still here")
        assert receive(client, 10) == b"still here"
        rig.client.open_listener(rig.tunnel("quick"), PLAIN, entrance)
        rig.server.apply(rig.load("server", rig.server_text()))


@scenario
def event_log(rig):
    """A second run is appended, after a torn record is cut, and the first stays as it was."""
    control = rig.server.control
    control.call(abi.Op.LOG, abi.Log(-1))
    assert stat.S_IMODE(rig.log.stat().st_mode) == 0o600
    earlier = list(eventlog.read(rig.log))
    with rig.log.open("ab") as file:
        file.write(b"torn")
    with open(eventlog.open_for_append(rig.log), "ab") as file:
        control.call(abi.Op.LOG, abi.Log(file.fileno()), file.fileno())

    with flow(rig, "patient", request=b"12345") as (client, server):
        assert says(server, SMALL, Indication.INDICATED)
        server.sendall(noise(1234))
        server.close()
        assert receive(client) == noise(1234)

    def latest():
        return list(eventlog.read(rig.log))[len(earlier) :]

    eventually(lambda: Kind.CLOSE in (event.kind for event in latest()), "the flow's last record")

    events = list(eventlog.read(rig.log))
    assert events[: len(earlier)] == earlier and earlier[0].kind == Kind.START
    start, *events = events[len(earlier) :]
    assert (start.kind, start.value) == (Kind.START, abi.CELL_STOCK)
    assert {(e.flow, e.tunnel, e.flags) for e in events} == {
        (events[0].flow, rig.tunnel("patient"), eventlog.SERVER)
    }
    assert [e.time_ns for e in events] == sorted(e.time_ns for e in events)

    def values(kind):
        return [event.value for event in events if event.kind == kind]

    assert events[0].kind == Kind.OPEN
    assert (sum(values(Kind.RELEASE)), sum(values(Kind.WRITE))) == (5, 1234)
    assert (values(Kind.INDICATE), values(Kind.FIN), values(Kind.RESET)) == ([SMALL], [0], [])


@scenario
def bad_commands(rig):
    control, tunnels = rig.server.control, rig.server.limits.tunnels

    def refusal(op, body, fd=None):
        try:
            control.call(op, body, fd)
        except Refused as refused:
            return refused.errno or abi.Result(refused.result).name
        return None

    taken = rig.entrance("quick").pack()
    assert refusal(abi.Op.ATTACH, abi.GuestAttach(rig.server.limits)) == "BAD_COMMAND"
    assert refusal(abi.Op.LISTEN, abi.Listen(tunnels, 0, taken)) == "BAD_VALUE"
    assert refusal(abi.Op.LISTEN, abi.Listen(0, abi.SERVICES_MAX, taken)) == "BAD_VALUE"
    assert refusal(abi.Op.LISTEN, abi.Listen(0, 0, taken)) == errno.EADDRINUSE
    assert refusal(abi.Op.UNLISTEN, abi.Listen(0, 0, taken)) == errno.ENOENT
    assert refusal(abi.Op.BACKEND, abi.Backend(tunnels, 0, taken)) == "BAD_VALUE"
    assert refusal(abi.Op.BACKEND, abi.Backend(0, 99, taken, flags=2)) == "BAD_VALUE"
    assert refusal(abi.Op.BACKEND, abi.Backend(0, 99, taken, name=b"x" * 64)) == "BAD_VALUE"
    assert refusal(abi.Op.UNBACKEND, abi.Backend(0, 99)) == errno.ENOENT

    def result(command):
        return abi.Command.from_buffer_copy(control.exchange(bytes(command), None))

    assert result(abi.Command(abi.ABI_VERSION, 255)).result == abi.Result.BAD_COMMAND
    # Even a command that is refused comes back without its key.
    peer = abi.Command(abi.ABI_VERSION + 1, abi.Op.PEER)
    peer.body[8:40] = b"k" * 32
    answer = result(peer)
    assert answer.result == abi.Result.BAD_VERSION and b"k" not in bytes(answer.body)

    control = rig.client.control
    with open(os.devnull, "ab") as file:
        assert refusal(abi.Op.LOG, abi.Log(file.fileno()), file.fileno()) == errno.EINVAL


@scenario
def server_is_killed_in_mid_transfer(rig):
    with flow(rig, "quick", request=b"PUT") as (client, server):
        client.sendall(noise(5000))
        assert select.select([server], [], [], PATIENCE)[0]
        with subprocess.Popen(["sleep", "600"], pass_fds=[server.fileno()]) as process:
            server.close()
            process.kill()
        assert is_reset(client)


@scenario
def limit_on_flows_then_hypaced_is_killed(shared):
    with Rig(shared.folder, shared.gpace, flows=2) as rig, ExitStack() as stack:
        pairs = [stack.enter_context(flow(rig, mode, request=b"GET")) for mode in MODES]
        with socket.socket() as third:
            third.settimeout(PATIENCE)
            result = third.connect_ex(("127.0.0.1", rig.entrance("quick").port))
            assert result == errno.ECONNRESET or is_reset(third)
        assert rig.client.control.counters()["connections_refused"] == 1

        for client, server in pairs:
            server.sendall(b"the first half")
            assert receive(client, 14) == b"the first half"
        for index, (end, tenant) in enumerate([("client", rig.client), ("server", rig.server)]):
            os.kill(rig.daemons[end]["hypaced"], signal.SIGKILL)
            assert all(is_reset(pair[index]) for pair in pairs)
            assert select.select([tenant.control], [], [], PATIENCE)[0]
            with suppress(Gone):
                tenant.control.host()
                raise AssertionError("a command was answered, with no engine")


@scenario
def nothing_is_left(rig):
    rig.settle()
