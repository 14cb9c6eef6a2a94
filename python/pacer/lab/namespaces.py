"""Two network namespaces joined by a veth pair. They have no names, so none can be left behind."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from .checkout import Unavailable

_SEND_A_SOCKET = (
    "import socket as s; s.send_fds(s.socket(fileno=0), [b'.'], [s.socket(%d, %d).detach()])"
)


class Namespace:
    """`prefix` runs a command inside. The veth is `wire`, with `address`."""

    def __init__(self, stack, command, address):
        self.address = address
        holder = subprocess.Popen(
            [*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        stack.enter_context(holder)
        if not holder.stdout.readline():
            raise Unavailable("this user may not make network namespaces")
        self.pid = holder.pid
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        self.prefix = ["nsenter", f"--target={self.pid}", *user, "--net"]

    def run(self, line):
        return subprocess.check_output([*self.prefix, *line.split()], text=True)

    def sysctl(self, name, value):
        subprocess.run([*self.prefix, "sysctl", "-q", f"{name}={value}"], check=True)

    def socket(self, kind=socket.SOCK_STREAM, family=socket.AF_INET):
        """A socket that belongs to the namespace, for this process to use."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.prefix, sys.executable, "-Sc", _SEND_A_SOCKET % (family, kind)]
            subprocess.run(command, stdin=theirs, check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def dial(self, port, host="127.0.0.1"):
        connection = self.socket(family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        connection.settimeout(60)
        connection.connect((host, port))
        return connection


@contextmanager
def two_namespaces():
    """Yield the client's and the server's, with only loopback in each."""
    with ExitStack() as stack:
        user = ["--user", "--map-root-user"] if os.geteuid() else []
        client = Namespace(stack, ["unshare", *user, "--net"], "192.0.2.1")
        server = Namespace(stack, [*client.prefix, "unshare", "--net"], "192.0.2.2")
        for side in (client, server):
            side.run("ip link set lo up")
        yield client, server


@contextmanager
def linked_namespaces(mtu=1500):
    """Yield the client's and the server's."""
    with two_namespaces() as (client, server):
        client.run(f"ip link add name wire type veth peer name wire netns {server.pid}")
        for side in (client, server):
            side.run(f"ip address add {side.address}/24 dev wire")
            side.run(f"ip link set wire mtu {mtu} up")
        yield client, server


@contextmanager
def routed_namespaces():
    """Yield a client's, a router's and a server's. The router has `wire` and `back`."""
    with linked_namespaces() as (client, router), ExitStack() as stack:
        server = Namespace(stack, [*router.prefix, "unshare", "--net"], "198.51.100.2")
        router.run(f"ip link add name back type veth peer name wire netns {server.pid}")
        router.run("ip address add 198.51.100.1/24 dev back")
        router.run("ip link set back up")
        router.run("sysctl net.ipv4.ip_forward=1")
        server.run(f"ip address add {server.address}/24 dev wire")
        server.run("ip link set wire gso_max_segs 1 up")
        server.run("ip link set lo up")
        server.run("ip route add default via 198.51.100.1")
        client.run(f"ip route add default via {router.address}")
        yield client, router, server
