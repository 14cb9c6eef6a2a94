"""One boot of a host as a provider has it, with the IOMMU on and two reserved cores.

Core 0 has a whole igb, on a VLAN and with only IPv6, and serves the guest `six`. Core 1 has a
virtual function of dom0's own port, and serves `four`, which has an identity. Both are PV, since a
PVH guest halts early in its boot on the QEMU that has an igb.
"""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dpkt
import pytest

from pacer import abi
from pacer.lab import tunnel
from pacer.lab.traffic import curl
from support.parts import assert_class
from vm import Image, Kernel
from vm.switch import Switch
from xen.rig import (
    BATCH,
    EPOCH,
    LARGE,
    PAGES,
    SLOW,
    SMALL,
    Frame,
    Site,
    await_core,
    boot_host,
    hypace_lines,
    provider_view,
    stop_dma,
    tenant_image,
    until,
)

PORT, VLAN = 4500, 7
SIX, FOUR, DOM0 = "2001:db8::15", "192.0.2.15", "192.0.2.20"
TIMING = f"epoch={EPOCH * 1e6:.0f},batch={BATCH}"
OPTIONS = (
    f"hypace=nic=01:00.0,ip={SIX}/64,gateway=fe80::1,vlan={VLAN},{TIMING} "
    f"hypace=nic=00:06.0,vf=1,ip={FOUR}/24,ip=2001:db8::16/64,{TIMING} dom0-iommu=strict"
)
DEVICES = [
    "intel-iommu,intremap=on",
    "pcie-root-port,id=riser,addr=5,chassis=1,hotplug=off",
    "igb,netdev=port0,bus=riser,mac=52:54:00:00:00:05,romfile=",
    "igb,netdev=port1,addr=6,mac=52:54:00:00:00:06,romfile=",
]
PORT_FOLDER = "/sys/class/net/eth0/device"
ENABLE_FUNCTIONS = (
    f"echo 0 >{PORT_FOLDER}/sriov_drivers_autoprobe && echo 2 >{PORT_FOLDER}/sriov_numvfs && "
    "/sbin/ip link set eth0 vf 1 mac 52:54:00:00:00:16"
)


class SwitchedSite(Site):
    def __init__(self, switch, *more):
        self.switch, self.prefix = switch, switch.outside.prefix
        super().__init__(*more)

    def peer(self):
        return f"{self.address}:{self.port}"

    def packets(self):
        """All that came from or went to its address, on its port of the switch."""
        ours = socket.inet_pton(self.family, self.address.strip("[]"))
        for passed in self.switch.passed[:]:
            packet = dpkt.ethernet.Ethernet(passed.frame).data
            ends = getattr(packet, "src", None), getattr(packet, "dst", None)
            if passed.port == self.core and ours in ends:
                yield passed, packet

    def frames(self):
        udp = [(passed, p.data) for passed, p in self.packets() if p.p == socket.IPPROTO_UDP]
        return [Frame(passed.time, passed.from_qemu, self.port, u.data) for passed, u in udp]

    def sends_only_cells(self):
        others = {p.p for passed, p in self.packets() if passed.from_qemu} - {socket.IPPROTO_UDP}
        sizes = {frame.size for frame in self.frames() if frame.from_xen}
        return others <= {socket.IPPROTO_ICMPV6} and sizes == {abi.SHORT_CELL, abi.CELL_STOCK}

    @contextmanager
    def in_mid_reply(self):
        """What the block does must reset a curl whose page the server has only half sent."""
        self.guest.run("rm -f /run/go; mkfifo /run/go; nc -l -p 81 -e /hesitant &")
        self.guest.wait_until("netstat -ltn | grep :81")
        sent, url = self.idle_counters()["cells_sent"], self.url + PAGES[SLOW][0].path
        with ThreadPoolExecutor() as pool:
            fetched = pool.submit(curl, url, check=False, prefix=self.prefix)
            until(lambda: self.counters()["cells_sent"] > sent + 20, "the reply begins")
            yield
            assert b"reset by peer" in fetched.result().stderr

    @contextmanager
    def fetching(self):
        """The block runs in the midst of a reply, which must still arrive whole."""
        seen = len(self.frames())
        with ThreadPoolExecutor() as pool:
            fetched = pool.submit(self.fetch, PAGES[LARGE][1])
            until(lambda: len(self.frames()) > seen + 20, "the reply begins")
            yield
            fetched.result()

    def serves_again(self):
        self.start_server()
        self.client.wait_until_up()
        self.fetch(PAGES[SMALL][1])
        assert self.sends_only_cells()

    @contextmanager
    def raising(self, *names):
        def count():
            counters = provider_view(self.host)["cores"][self.core]["counters"]
            return sum(counters[name] for name in names)

        before = count()
        yield
        until(lambda: count() > before, f"{' or '.join(names)} rises")


class Six(SwitchedSite):
    address, anywhere, family = f"[{SIX}]", "[::]", socket.AF_INET6
    core, nic = 0, "01:00.0"


class Four(SwitchedSite):
    address, family = FOUR, socket.AF_INET
    core, nic = 1, "00:16.2"
    keys = "--identity /server.key --allow /alice.pub --answer-delay 1s"

    def calling(self):
        return self.identities


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return tunnel.make_key(tmp_path_factory.mktemp("server") / "client.key")


@pytest.fixture(scope="module")
def switch():
    with Switch([VLAN, 0]) as running:
        for address in ("2001:db8::1/64", "fe80::1/64"):
            running.outside.run(f"ip address add {address} dev wire nodad")
        yield running


@pytest.fixture(scope="module")
def identities(key):
    return tunnel.Identities(key.parent)


@pytest.fixture(scope="module")
def host(key, identities, switch):
    dom0 = Image(Kernel("6.1"))
    dom0.load_modules("igb", "xen-pciback")
    dom0.add_programs("ip")
    guests = {"6.12": tenant_image("6.12", key)}
    guests["6.12"].add_file(identities.server, "/server.key")
    guests["6.12"].add_file(identities.clients / "alice.pub", "/alice.pub")
    more = {"devices": DEVICES, "cpus": 3, "switch": switch}
    with boot_host(key.parent, guests, OPTIONS, dom0, **more) as machine:
        machine.run(f"ip address add {DOM0}/24 dev eth0 && ip link set eth0 up")
        machine.run(ENABLE_FUNCTIONS)
        machine.start("hypacectl watch", "/run/watch.log")
        yield machine
        print(f"\n{machine.run('cat /run/watch.log; hypacectl list')}\n{machine.console()[-5000:]}")


@contextmanager
def open_site(kind, name, host, switch, key, identities=None):
    """All have the same port, and get it from their configurations."""
    line = f'hypace = "--ports {PORT} --cells 16 --core {kind.core}"'
    guest = host.start_guest(name, "6.12", more=line)
    guest.wait_for_boot()
    with kind(switch, host, guest, name, PORT, key) as site:
        site.identities = identities
        site.open()
        yield site


@pytest.fixture(scope="module")
def six(host, switch, key):
    with open_site(Six, "six", host, switch, key) as site:
        yield site


@pytest.fixture(scope="module")
def four(host, switch, key, identities):
    with open_site(Four, "four", host, switch, key, identities) as site:
        yield site


@pytest.fixture(params=["six", "four"])
def site(request):
    return request.getfixturevalue(request.param)


def test_each_core_has_its_cpu_its_nic_and_its_link(host):
    assert hypace_lines(host)[1:4:2] == [
        f"igb at 0000:01:00.0 is 2001:db8:0:0:0:0:0:15, VLAN {VLAN}, IOMMU on",
        f"igbvf at 0000:00:06.0 vf 1, once dom0 enables it, is {FOUR}, 2001:db8:0:0:0:0:0:16, "
        "IOMMU on",
    ]
    cores = [await_core(host, n, lambda core: core["link_up"], "its link is up") for n in (0, 1)]
    assert [(core["cpu"], core["address6"]) for core in cores] == [(2, SIX), (1, "2001:db8::16")]
    assert re.search(r"Pool-0 +0\n", host.run("xl cpupool-list -c"))


def test_linux_finds_both_by_neighbour_discovery(host, switch):
    def found(address):
        with switch.outside.socket(socket.SOCK_DGRAM, socket.AF_INET6) as probe:
            probe.sendto(b"", (address, 9))
        return "lladdr" in switch.outside.run(f"ip neighbour show {address}")

    for address in (SIX, "2001:db8::16"):
        until(lambda address=address: found(address), f"Linux finds {address}")


def test_a_wrong_reservation_is_reported(host):
    host.write(
        "/etc/xen/wrong.cfg",
        'name="wrong"\nmemory=128\nkernel="/guests/6.12.kernel"\nhypace="--ports 1 --core 2"\n',
    )
    host.run("xl create -q -p -e /etc/xen/wrong.cfg")
    log = host.wait_until("grep -B 1 'wrong.cfg: .* was not allowed' /run/watch.log")
    assert "there is no core 2" in log
    host.run("xl destroy wrong")


def test_pages_have_one_shape_while_dom0_uses_its_port(host, switch, site):
    ping = host.start("ping -i 0.5 -s 1400 192.0.2.1", "/run/ping.log")
    for page in PAGES[SMALL]:
        assert_class(site.visit(page), SMALL.cells, site.guest)
    host.run(f"kill {ping}; grep 'bytes from' /run/ping.log")
    assert site.sends_only_cells()


def test_a_page_outlasts_a_link_that_goes_down_and_up(host, site):
    with site.fetching():
        with site.raising("link_losses"):
            host.tell_qemu(f"set_link port{site.core} off")
        host.tell_qemu(f"set_link port{site.core} on")


def test_a_page_outlasts_a_hung_nic(host, site):
    with site.fetching(), site.raising("transmit_hangs"):
        stop_dma(host, site.nic)


@pytest.mark.parametrize(
    "upset",
    [
        "ip link set eth0 down && sleep 1 && ip link set eth0 up",
        f"echo 0 >{PORT_FOLDER}/sriov_numvfs && {ENABLE_FUNCTIONS}",
    ],
    ids=["reset", "remade"],
)
def test_the_virtual_function_outlasts_what_dom0_does_to_the_port(host, four, upset):
    await_core(host, four.core, lambda core: core["link_up"], "the link is up")
    # dom0 stops the port's queues before it resets the port. If it is slow, that is a hang.
    with four.raising("link_losses", "transmit_hangs"):
        host.run(upset)
    await_core(host, four.core, lambda core: core["link_up"], "the link is back")
    four.client.wait_until_up()
    four.fetch(PAGES[SMALL][1])


def test_a_guest_that_is_saved_resets_its_flows_and_serves_once_restored(host, six):
    host.run("mkdir /saved && mount -t ramfs saved /saved")
    with six.in_mid_reply():
        host.run("xl save six /saved/six")
    host.run("xl restore /saved/six && umount /saved")
    six.guest = host.join_console("six")
    six.guest.wait_until("grep 'the engine has stopped' /run/serve.log")
    six.guest.wait_until(f"! kill -0 {six.server} || grep -q zombie /proc/{six.server}/status")
    six.serves_again()


def test_a_guest_that_reboots_resets_its_flows_and_gets_its_reservation_again(host, six):
    old = host.run("xl domid six").strip()
    with six.in_mid_reply():
        six.guest.run("(sleep 1; reboot -f) &")
    host.wait_until(f"new=$(xl domid six) && test $new != {old}")
    six.guest = host.join_console("six")
    six.guest.wait_for_boot()
    six.prepare_guest()
    six.serves_again()


def test_a_guest_that_is_destroyed_resets_its_flows_and_no_others(host, six, four):
    domains = provider_view(host)["domains"]
    assert {domain["name"]: domain["core"] for domain in domains} == {"six": 0, "four": 1}
    assert "another core" in host.attempt("hypacectl limit six --core 1").output

    assert_class(six.visit(PAGES[SMALL][0]), SMALL.cells, six.guest)
    lost = six.client.counters()["tunnels_lost"]
    with ThreadPoolExecutor() as pool:
        with four.in_mid_reply():
            fetched = pool.submit(six.fetch, PAGES[SMALL][1])
            host.run("xl destroy four")
        fetched.result()
    assert_class(six.visit(PAGES[SMALL][1]), SMALL.cells, six.guest)
    assert six.client.counters()["tunnels_lost"] == lost
    assert four.sends_only_cells()
    assert [domain["name"] for domain in provider_view(host)["domains"]] == ["six"]


def test_the_virtual_function_cannot_be_given_to_a_guest(host):
    for function in ("00:16.0", Four.nic):
        host.run(f"echo pciback >/sys/bus/pci/devices/0000:{function}/driver_override")
    host.run("xl pci-assignable-add 00:16.0")
    assert "failed to quarantine" in host.attempt(f"xl pci-assignable-add {Four.nic}").output
