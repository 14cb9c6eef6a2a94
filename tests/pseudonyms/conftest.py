"""A provider across namespaces: a visitor, two gates' hosts, and two tenants' hosts."""

import random
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import dpkt
import pytest

from pacer.lab.servers import tcp_server
from pacer.pseudonyms.cloud import Cloud, Site, hosts

LARGE = random.Random(1).randbytes(24 << 20)
PAGE = """<!doctype html><title>{host}</title><link rel=stylesheet href=/style.css>
<h1>{host}</h1><a id=next href=/moved>Next</a> <img src=https://{host}/absolute.png>
<form method=post action=/posted><button id=post>Post</button></form>
<a id=out href="https://pop.test/link?{other}/moved?via=linker" referrerpolicy=origin>Out</a>
<script>fetch("/script-ran")</script>"""


def site(requests, other):
    """A site that knows nothing of pseudonyms."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            requests.append(SimpleNamespace(path=self.path, headers=self.headers))
            host, path = self.headers["Host"], self.path.partition("?")[0]
            body = LARGE if path == "/large" else PAGE.format(host=host, other=other).encode()
            self.send_response(302 if path == "/moved" else 200)
            if path == "/moved":
                self.send_header("Location", self.headers["To"] or f"https://{host}/second")
                self.send_header("Set-Cookie", f"session=1; Domain=.{host}; Path=/")
                self.send_header("Link", f"<https://{host}/a>; rel=preconnect, </b>; rel=next")
                self.send_header("Alt-Svc", f'h3="{host}:443"')
            self.send_header("Content-Type", "text/css" if path == "/style.css" else "text/html")
            self.send_header("Cache-Control", f"max-age={600 * (path == '/style.css')}")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return lambda connection: Handler(connection, ("", 0), None)


class World(SimpleNamespace):
    def curl(self, holder, path="/", *words, name=None, gate="192.0.2.2:443", cookie=True):
        """The command. `holder` has the certificate, and `name` is asked for."""
        name = name or holder
        return [
            *self.hosts.visitor.prefix,
            *("curl", "-qsS", "-m", "120", "--noproxy", "*", "--cacert", self.cloud.ca),
            *("--connect-to", f"::{gate}", *(["--cert", holder.file] if holder else [])),
            *(["--cookie", name.cookie] if cookie else []),
            *(*words, f"https://{name.name}{path}"),
        ]

    def get(self, *words, **options):
        return subprocess.run(self.curl(*words, **options), capture_output=True, text=True)

    def context(self, holder=None):
        context = ssl.create_default_context(cafile=self.cloud.ca)
        if holder:
            context.load_cert_chain(holder.file)
        return context

    def dial(self, gate="192.0.2.2", port=443):
        connection = self.hosts.visitor.dial(port, gate)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    @contextmanager
    def capture(self):
        """Yield a list, which at the end has each IPv4 packet on the visitor's link."""
        visitor, packets, end = self.hosts.visitor, [], b"the end of the capture"
        with (
            visitor.socket(socket.SOCK_DGRAM, socket.AF_PACKET) as tap,
            visitor.socket(socket.SOCK_DGRAM) as marker,
        ):
            tap.bind(("outer", 3))  # ETH_P_ALL
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)

            def read():
                while end not in (data := tap.recv(1 << 17)):
                    if data[0] >> 4 == 4:
                        packets.append(dpkt.ip.IP(data))

            reader = threading.Thread(target=read, daemon=True)
            reader.start()
            try:
                yield packets
            finally:
                marker.sendto(end, ("192.0.2.2", 9))
                reader.join(60)

    @staticmethod
    def figure(instance, label):
        """The value of the metric that has this in its name, or as its label."""
        samples = instance.status()["samples"]
        [value] = [s["value"] for s in samples if label in [s["name"][17:], *s["labels"].values()]]
        return value

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The clinic trusts nobody's links, and the library trusts the clinic's."""
    with ExitStack() as stack:
        net = stack.enter_context(hosts())
        requests, sites = {"clinic.test": [], "library.test": []}, []
        for name, other, host in zip(requests, reversed(requests), net.tenants, strict=True):
            port = stack.enter_context(
                tcp_server(site(requests[name], other), listener=host.socket())
            )
            agent, to = f"{host.address}:4600", f"127.0.0.1:{port}"
            sites.append(Site([name, f"www.{name}"], agent, to, prefix=host.prefix))
        sites[1].trusts = ["clinic.test"]
        first, tls = net.gates[0], {"to_tls": True, "to_ca": "state/authority/ca.pem"}
        first.run("ip address add 192.0.2.10/24 dev outer")
        for host in (net.gates[1], *net.tenants):
            host.run("ip route add 192.0.2.10 via 10.0.0.2")
        sites.append(Site(["pop.test"], "10.0.0.2:4600", "192.0.2.10:443", [], first.prefix, tls))
        dns = {"gates": ["192.0.2.2"], "store": ["192.0.2.10"], "servers": ["ns.provider.test"]}
        folder = tmp_path_factory.mktemp("cloud")
        cloud = stack.enter_context(Cloud(folder, "pop.test", ("192.0.2.10", 443), 443, sites, dns))
        store = cloud.start_store(first.prefix)
        agents = cloud.start_agents()
        gate = cloud.start_gate(["192.0.2.2:443", "[2001:db8::2]:443"], first.prefix)
        yield World(
            hosts=net,
            cloud=cloud,
            store=store,
            agents=agents,
            gate=gate,
            requests=requests,
            large=LARGE,
        )
        for log in folder.glob("*.log"):
            assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def alice(world):
    return world.cloud.register("clinic.test")
