"""Runs inside the VM: the shared scenarios and the module's own. Prints what failed, as JSON."""

import ctypes
import errno
import fcntl
import json
import os
import resource
import socket
import struct
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from gpace import scenarios
from gpace.rig import SMALL, Rig, as_user, eventually, receive
from gpace.scenarios import errno_of, flow, noise
from pacer import abi
from pacer.runtime import module

SYSCTL = Path("/proc/sys/net/ipv4")
WWW_DATA = 33
CLONE_NEWNET = 0x40000000
AT_ONCE, IN_ALL = 200, 2000
# Objects. Losing one for each flow of a single round would pass this.
SLAB_TOLERANCE = 100

OWN = {}


def own(function):
    OWN[function.__name__] = function
    return function


def ioctl(request, argument, node=module.DEVICE):
    """Return the errno, or None."""
    with open(node, "rb") as device:
        return errno_of(fcntl.ioctl, device, request, argument)


def indicate(fd, class_id=SMALL, version=0, reserved=0):
    return ioctl(module.IOC_INDICATE, struct.pack("iIII", fd, class_id, version, reserved))


@own
def indicator_errors(rig):
    with flow(rig, "quick", request=b"GET") as (client, server), open(os.devnull) as file:
        assert indicate(-1) == indicate(9999) == errno.EBADF
        assert indicate(file.fileno()) == errno.ENOTSOCK
        assert indicate(client.fileno()) == errno.ENOTCONN
        assert indicate(server.fileno(), version=1) == errno.EPROTONOSUPPORT
        assert indicate(server.fileno(), reserved=1) == errno.EINVAL
        assert ioctl(module.IOC_INDICATE, 8) == errno.EFAULT
        assert ioctl(module.IOC_COMMAND, bytes(abi.COMMAND_BYTES)) == errno.ENOTTY
        with as_user(WWW_DATA):
            assert indicate(server.fileno()) is None
        assert indicate(server.fileno()) == errno.EALREADY
    with flow(rig, "quick", request=b"GET") as (client, server):
        assert indicate(server.fileno(), class_id=8) == errno.ENOENT


@own
def same_addresses_in_another_namespace(rig):
    libc = ctypes.CDLL(None)
    with flow(rig, "quick", request=b"GET") as (_, server), ExitStack() as stack:
        home = stack.enter_context(open("/proc/self/ns/net"))
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            twin = scenarios.twin_of(server, socket.socket, stack)
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0
        assert indicate(twin.fileno()) == errno.ENOTCONN
        assert indicate(server.fileno()) is None


@own
def control_node_errors(rig):
    node, limits = module.CONTROL_DEVICE, abi.Limits.from_buffer_copy(rig.server.limits)
    with as_user(WWW_DATA):
        assert errno_of(open, node) == errno.EACCES
    os.chmod(node, 0o666)
    try:
        with as_user(WWW_DATA):
            assert errno_of(open, node) == errno.EPERM
    finally:
        os.chmod(node, 0o600)

    assert ioctl(module.IOC_COMMAND, 8, node) == ioctl(module.IOC_REGION, 8, node) == errno.EFAULT
    assert (
        errno_of(fcntl.ioctl, rig.server.control, module.IOC_REGION, bytes(limits)) == errno.EBUSY
    )
    for field, value, expected in [
        ("rx_blocks", abi.BLOCKS_MAX, errno.ENOMEM),
        ("flows", 0, errno.EINVAL),
        ("version", abi.ABI_VERSION + 1, errno.EPROTONOSUPPORT),
    ]:
        setattr(limits, field, value)
        assert ioctl(module.IOC_REGION, bytes(limits), node) == expected


@own
def a_region_gives_no_control(rig):
    def answer(control, op, body=b""):
        command = abi.Command(abi.ABI_VERSION, op)
        command.body[: len(body)] = body
        command = abi.Command.from_buffer_copy(control.exchange(bytes(command), None))
        return command.host_errno or abi.Result(command.result).name

    limits = rig.server.limits
    region, fresh = module.ModuleControl(), module.ModuleControl()
    fcntl.ioctl(region, module.IOC_REGION, bytes(limits))
    assert answer(region, abi.Op.STATUS) == answer(fresh, abi.Op.HOST) == "BAD_COMMAND"
    for link, region_fd, expected in [
        (abi.Link.NONE, region.fileno(), errno.EOPNOTSUPP),
        (abi.Link.HYPACED, -1, errno.EBADF),
        (abi.Link.HYPACED, fresh.fileno(), errno.EINVAL),
        (abi.Link.HYPACED, region.fileno(), errno.ENOTSOCK),
    ]:
        request = abi.GuestAttach(limits, link, fd=fresh.fileno(), region_fd=region_fd)
        assert answer(fresh, abi.Op.ATTACH, bytes(request)) == expected
    region.close()
    fresh.close()


def slab_objects():
    rows = [line.split() for line in Path("/proc/slabinfo").read_text().splitlines()[2:]]
    return {row[0]: int(row[1]) for row in rows}


def open_many(rig, mode, count, stack):
    clients = [stack.enter_context(rig.dial(mode)) for _ in range(count)]
    return clients, [stack.enter_context(rig.accept()) for _ in clients]


@own
def memory_follows_exchanges(rig):
    with ExitStack() as stack:
        clients, servers = open_many(rig, "quick", AT_ONCE, stack)
        rig.wait_for_sockets(AT_ONCE)
        for client in clients:
            client.sendall(b"GET")
        for server in servers:
            assert receive(server, 3) == b"GET"
            server.sendall(b"200")
        assert all(receive(client, 3) == b"200" for client in clients)
        eventually(lambda: not any(rig.blocks_in_use()), "idle flows to hold no block")

        with flow(rig, "patient", request=b"GET") as (client, server):
            server.sendall(noise(2000))
            eventually(lambda: rig.blocks_in_use()[0], "a running exchange to hold blocks")
            assert receive(client, 2000) == noise(2000)
            eventually(lambda: not any(rig.blocks_in_use()), "the exchange to give them back")


@own
def slab_use_ends_where_it_began(rig):
    rig.settle()
    # Sockets in TIME_WAIT would stay in the slab for a minute.
    (SYSCTL / "tcp_max_tw_buckets").write_text("0")
    before = slab_objects()
    for round_number in range(IN_ALL // AT_ONCE):
        with ExitStack() as stack:
            open_many(rig, "cover" if round_number % 5 else "quick", AT_ONCE, stack)
            assert slab_objects()["TCP"] >= before["TCP"] + 3 * AT_ONCE
        rig.settle()

    def growth():
        grown = {name: count - before.get(name, 0) for name, count in slab_objects().items()}
        return {name: count for name, count in grown.items() if count > SLAB_TOLERANCE}

    try:
        eventually(lambda: not growth(), "RCU to free what is left")
    except AssertionError:
        raise AssertionError(f"slab caches grew: {growth()}") from None
    (SYSCTL / "tcp_max_tw_buckets").write_text("4096")
    print(f"{IN_ALL} flows: {sum(before.values())} objects, then {sum(slab_objects().values())}")


ALL = scenarios.SCENARIOS | OWN


def describe(rig):
    ends = {"server": rig.server, "client": rig.client}
    counters = {end: tenant.control.counters().items() for end, tenant in ends.items()}
    return "\n".join(f"{end}: {[each for each in counters[end] if each[1]]}" for end in ends)


def main(names):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    # Small buffers take less time to fill.
    for name in ("tcp_rmem", "tcp_wmem"):
        (SYSCTL / name).write_text("4096 131072 262144")
    failures = {}
    with Rig("/tmp", "module") as rig:
        assert all(t.control.guest().flags & abi.Guest.KERNEL for t in (rig.server, rig.client))
        for name in names or ALL:
            began = time.monotonic()
            try:
                ALL[name](rig)
                rig.wait_for_sockets()
                failures[name] = None
            except Exception:
                failures[name] = traceback.format_exc() + describe(rig)
                break  # the rest would wait in vain for its sockets
            print(f"{name}: {time.monotonic() - began:.1f} s")
    print(json.dumps(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
