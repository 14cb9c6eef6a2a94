"""A provider's host under QEMU, a tenant's web site in a guest, and its clients out here."""

import json
import re
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import dpkt

from pacer import abi
from pacer.config import schedule
from pacer.lab.faults import FaultyRelay
from pacer.lab.servers import PYTHON_DOCS
from pacer.lab.traffic import curl
from pacer.lab.tunnel import connect
from support import parts
from vm import GUEST_ADDRESS, HOST_ADDRESS, Image, Kernel
from vm.shell import PATIENCE
from vm.xen import NIC, add_xen_program, boot_xen

BUILD = Path(__file__).resolve().parents[2] / "build"
XEN = BUILD / "xen/xen"
# A frame takes a hundred times longer to emulate than to send.
EPOCH = 0.010
BATCH = 32
HYPACE = (
    f"hypace=nic={NIC},ip={GUEST_ADDRESS}/24,gateway={HOST_ADDRESS},"
    f"epoch={EPOCH * 1e6:.0f},batch={BATCH}"
)


class Class(NamedTuple):
    id: int
    cells: int
    spacing: float


# Neither of the first two spacings is a whole number of epochs.
SMALL, LARGE, SLOW = Class(1, 48, 0.007), Class(2, 120, 0.003), Class(3, 400, 0.030)
# dom0 and all guests share one emulated CPU, so a server is given seconds to answer.
SCHEDULE = """
[default]
grid = "100ms"
request_cells = 2
decide = "1400ms"
delay = "1500ms"
cells = 2
""" + "".join(
    f'[class.{c.id}]\ncells = {c.cells}\nspacing = "{c.spacing * 1000:.0f}ms"\n'
    for c in (SMALL, LARGE, SLOW)
)
NGINX = f"""
load_module /ngx_http_pacer_module.so;
user www-data;
error_log /run/nginx.log;
events {{}}
http {{
    access_log off;
    server {{
        listen 127.0.0.1:80;
        root /site;
        location /{SMALL.id}/ {{ pacer_class {SMALL.id}; }}
        location /{LARGE.id}/ {{ pacer_class {LARGE.id}; }}
        location /{SLOW.id}/ {{
            pacer_class {SLOW.id};
            proxy_pass http://127.0.0.1:81;
            proxy_buffering off;
            proxy_read_timeout 1h;
        }}
    }}
}}
"""
# The server behind that proxy keeps the end of its page until /run/go is written to.
HESITANT = """#!/bin/sh
read -r method path version
while read -r header && [ ${#header} -gt 1 ]; do :; done
printf 'HTTP/1.0 200 OK\\r\\n\\r\\n'
head -c -2000 "/site$path"
read -r go </run/go
tail -c 2000 "/site$path"
"""


class Page(NamedTuple):
    path: str
    body: bytes


def _pages():
    """The smallest and the largest page of each class, from Python's manual."""
    files = sorted((file.stat().st_size, file) for file in PYTHON_DOCS.rglob("*.html"))
    pages, floor = {}, 0
    for each in (SMALL, LARGE, SLOW):
        ceiling = each.cells * schedule.payload_bytes(abi.CELL_STOCK) - 1024
        members = [file for size, file in files if floor < size <= ceiling]
        ends = members[0], members[-1]
        pages[each] = [Page(f"/{each.id}/{file.name}", file.read_bytes()) for file in ends]
        floor = ceiling
    return pages


PAGES = _pages()
# A planted leak: a page that does not fit the class that it is served in.
TOO_LARGE = Page(f"/{SMALL.id}/too-large", PAGES[LARGE][1].body)


def tenant_image(series, key):
    image = Image(Kernel(series))
    image.add_pacer()
    image.add_programs("nginx")
    image.add_file(BUILD / f"module-{series}/gpace.ko", "/gpace.ko")
    image.add_file(BUILD / "nginx/ngx_http_pacer_module.so", "/ngx_http_pacer_module.so")
    image.add_file(key, "/client.key")
    image.add_text("/site.toml", SCHEDULE)
    image.add_text("/nginx.conf", NGINX)
    image.add_text("/hesitant", HESITANT, 0o755)
    for page in chain([TOO_LARGE], *PAGES.values()):
        image.add_text(f"/site{page.path}", page.body)
    return image


@contextmanager
def boot_host(folder, guests, options=HYPACE, dom0=None, **more):
    dom0 = dom0 or Image(Kernel("6.1"))
    add_xen_program(dom0, BUILD / "xen/hypacectl")
    with boot_xen(XEN, dom0, folder, guests=guests, options=options, **more) as host:
        yield host


def provider_view(host):
    return json.loads(host.run("hypacectl counters --json"))


def await_core(host, index, condition, what):
    """Returns that core's part of the provider's view, once condition(part) holds."""
    return until(
        lambda: (core := provider_view(host)["cores"][index]) and condition(core) and core, what
    )


def stop_dma(host, address):
    """Hang a NIC, by taking its right to master the bus behind Xen's back."""
    bus, slot, function = (int(part, 16) for part in re.split("[:.]", address))
    command_register = 0x8000_0004 | bus << 16 | slot << 11 | function << 8
    # The CPUs are stopped, so that none of them uses these ports in between.
    host.tell_qemu(f"stop\no /w 0xcf8 {command_register:#x}\no /h 0xcfc 0x402\ncont")


def hypace_lines(host):
    return re.findall(r"\(XEN\) HyPace: (.*?)\r?\n", host.console())


class Frame(NamedTuple):
    time: float
    from_xen: bool
    port: int  # Xen's; 0 for ARP
    data: bytes  # the UDP payload

    @property
    def size(self):
        return len(self.data)


def read_capture(host):
    """Every frame that has passed Xen's NIC so far. Any but ARP and UDP is an error."""
    frames, xen = [], socket.inet_aton(GUEST_ADDRESS)
    with host.capture.open("rb") as file, suppress(dpkt.NeedData):
        for when, data in dpkt.pcap.Reader(file):
            packet = dpkt.ethernet.Ethernet(data).data
            if isinstance(packet, dpkt.arp.ARP):
                frames.append(Frame(when, packet.spa == xen, 0, b""))
            elif packet.src == xen:
                frames.append(Frame(when, True, packet.udp.sport, packet.udp.data))
            else:
                frames.append(Frame(when, False, packet.udp.dport, packet.udp.data))
    return frames


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.1)
    return result


class Site(ExitStack):
    """nginx and `pacer serve` in a guest that has booted, and `pacer connect` out here."""

    address, anywhere = GUEST_ADDRESS, "0.0.0.0"
    prefix = ()  # of the clients' commands
    keys = "--key /client.key"  # the server's

    def __init__(self, host, guest, name, port, key):
        super().__init__()
        self.host, self.guest, self.name, self.port, self.key = host, guest, name, port, key
        self.exported = key.with_name(f"{name}.esp_sa")
        self.serve = (
            f"pacer serve --listen {self.anywhere}:{port} --to 127.0.0.1:80 {self.keys} "
            "--schedules /site.toml"
        )
        self.prepare_guest()

    def prepare_guest(self):
        self.guest.run(
            "insmod /gpace.ko && mkdir -p /var/lib/nginx && nginx -e stderr -c /nginx.conf"
        )

    def start_server(self):
        self.server = self.guest.start(self.serve, "/run/serve.log")
        log = self.guest.wait_until("grep . /run/serve.log")
        assert f"{self.address}:{self.port}" in log, log

    def peer(self):
        self.relay = self.enter_context(FaultyRelay(self.host.udp[self.port]))
        return self.relay.port

    def calling(self):
        return self.key

    def open(self):
        self.start_server()
        flags = self.peer(), "--keepalive", "20s", "--export-keys", self.exported
        client = connect(self.key.parent, self.calling(), *flags, prefix=self.prefix)
        self.client = self.enter_context(client)
        self.client.wait_until_up()
        self.url = f"http://127.0.0.1:{self.client.port}"

    def counters(self):
        domains = provider_view(self.host)["domains"]
        return next(domain["counters"] for domain in domains if domain["name"] == self.name)

    def frames(self):
        return [frame for frame in read_capture(self.host) if frame.port == self.port]

    def fetch(self, page):
        intact = curl(self.url + page.path, prefix=self.prefix).stdout == page.body
        assert intact

    def idle_counters(self):
        def idle():
            counters, client = self.counters(), self.client.counters()
            closed = all(end["flows_closed"] == end["flows_opened"] for end in (counters, client))
            return closed and counters

        return until(idle, "all flows have closed")

    def visit(self, page):
        """Fetch a page, and return its flow as it passed the NIC."""
        seen = len(self.frames())
        self.fetch(page)
        self.idle_counters()
        return parts.last_flow([frame.data for frame in self.frames()[seen:]], self.exported)

    def fetch_across_a_pause(self):
        """Returns how many cells of the reply left while the guest was paused, and their gap."""

        def slots(counters):
            return counters["cells_sent"] - counters["retransmissions"]

        def times():
            return [f.time for f in self.frames()[seen:] if f.from_xen and f.size == abi.CELL_STOCK]

        self.guest.run("mkfifo /run/go; nc -l -p 81 -e /hesitant &")
        self.guest.wait_until("netstat -ltn | grep :81")
        last_slot, seen = slots(self.idle_counters()) + SLOW.cells, len(self.frames())
        with ThreadPoolExecutor() as pool:
            fetched = pool.submit(self.fetch, PAGES[SLOW][0])
            until(lambda: len(times()) > 10, "the reply begins")
            self.host.run(f"xl pause {self.name}")
            try:
                seen = len(self.frames())
                until(lambda: slots(self.counters()) >= last_slot, "the part has run to its end")
                paused = times()
                assert not fetched.done()
            finally:
                self.host.run(f"xl unpause {self.name}")
                self.guest.run("echo >/run/go")
            fetched.result()
        return len(paused), statistics.median(b - a for a, b in pairwise(paused))
