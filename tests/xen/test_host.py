"""One boot of Xen with HyPace and the IOMMU on. A web site runs in one guest throughout."""

import errno
import json
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from threading import Event

import pytest

from pacer import abi
from pacer.abi import counters
from pacer.config import keys
from pacer.lab import servers, tunnel
from pacer.lab.traffic import noise
from support.parts import assert_class, lateness
from vm import HOST_ADDRESS
from vm.xen import E1000E, NIC
from xen.rig import (
    BATCH,
    BUILD,
    EPOCH,
    LARGE,
    PAGES,
    SLOW,
    SMALL,
    TOO_LARGE,
    Site,
    boot_host,
    hypace_lines,
    provider_view,
    read_capture,
    tenant_image,
    until,
)

WEB_PORT, OTHER_PORT = 4500, 4600
ALLOW_OTHER = f"hypacectl allow other --ports {OTHER_PORT}-{OTHER_PORT + 1} --cells 8"


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return tunnel.make_key(tmp_path_factory.mktemp("xen") / "client.key")


@pytest.fixture(scope="module")
def host(key):
    guests = {"6.1": tenant_image("6.1", key)}
    guests["6.1"].add_file(BUILD / "xen/rogue/frames.ko", "/frames.ko")
    guests["6.1"].add_file(Path(__file__).parent / "rogue/rogue.py", "/rogue.py")
    ports, devices = [WEB_PORT, OTHER_PORT], ["intel-iommu,intremap=on", E1000E]
    with boot_host(key.parent, guests, udp=ports, devices=devices) as machine:
        yield machine
        print(f"\n{machine.run('hypacectl counters')}\nXen's console:\n{machine.console()}")


@pytest.fixture(scope="module")
def web(host, key):
    guest = host.start_guest("web", "6.1", "pvh")
    host.run(f"hypacectl allow web --ports {WEB_PORT} --cells 16")
    guest.wait_for_boot()
    with Site(host, guest, "web", WEB_PORT, key) as site:
        site.open()
        yield site
        print(guest.attempt("cat /run/serve.log /run/nginx.log; dmesg | tail -n 40", 30).output)


def free_kib(host):
    def reports():
        return re.findall(r"Dom heap: (\d+)kB", host.console())

    earlier = len(reports())
    host.run("xl debug-keys m")
    return int(until(lambda: reports()[earlier:], "Xen reports its heap")[0])


@pytest.fixture(scope="module")
def other(host, web, key):
    """A second guest, which the last test destroys."""
    before = free_kib(host)
    guest = host.start_guest("other", "6.1")
    guest.wait_for_boot()
    guest.run("insmod /frames.ko")
    with Site(host, guest, "other", OTHER_PORT, key) as site:
        site.free_kib_before = before
        yield site


def test_xen_takes_the_cpu_and_the_nic_for_itself(host):
    assert hypace_lines(host)[:2] == [
        f"on CPU1, 10000 us epochs of up to {BATCH} cells, AES-GCM self-test passed",
        f"e1000e at 0000:{NIC} is 192.0.2.15, IOMMU on",
    ]
    devices = host.run("ls /sys/bus/pci/devices")
    assert "00:03.0" in devices and NIC not in devices
    assert "resource busy" in host.attempt("xl cpupool-cpu-add Pool-0 1").output
    assert "not permitted" in host.attempt("xen-hptool cpu-offline 1").output
    assert re.search(r"Pool-0 +0\n", host.run("xl cpupool-list -c"))


def test_the_guest_uses_the_module_and_xen(web):
    [status] = json.loads(web.guest.run("pacer status --json"))["instances"]
    engine = status["engine"]
    assert (engine["hypace"], engine["gpace"], engine["masking"]) == ("xen", "module", "dedicated")
    assert "hypaced" not in web.guest.run("ps")


@pytest.mark.parametrize("each", [SMALL, LARGE], ids=["small", "large"])
def test_pages_show_only_their_class(web, each):
    for page in PAGES[each]:
        assert_class(web.visit(page), each.cells, web.guest)


def test_a_page_that_outgrows_its_class_is_noticed(web):
    flow = web.visit(TOO_LARGE)
    with pytest.raises(AssertionError, match="not of its class"):
        assert_class(flow, SMALL.cells, web.guest)


def test_the_nic_sends_only_cells_and_only_in_epochs(host, web):
    web.fetch(PAGES[LARGE][0])
    frames = read_capture(host)
    assert {frame.size for frame in frames if frame.port} == {abi.SHORT_CELL, abi.CELL_STOCK}

    # Emulated, Xen's clock strays from the capture's by a few percent, so look at gaps, not phases.
    times = [frame.time for frame in frames if frame.from_xen and frame.size == abi.CELL_STOCK]
    gaps = [(b - a) / EPOCH for a, b in pairwise(times)]
    between_epochs = statistics.mean(0.15 < gap < 0.85 for gap in gaps)
    print(f"\n{between_epochs:.1%} of {len(gaps)} cells left neither in a batch nor an epoch on")
    # Cells are due every 0.3 or 0.7 epochs, so without batches it would be nearly all of them.
    assert between_epochs < 1 / 3


def test_a_paused_guest_leaves_its_cells_on_schedule(web):
    count, gap = web.fetch_across_a_pause()
    print(f"\n{count} cells left a paused guest, a median of {gap * 1e3:.2f} ms apart")
    assert count > 20
    assert gap == pytest.approx(SLOW.spacing, rel=0.4)
    assert lateness(web.guest), "the rest of the reply was late, and the tenant is told"


def test_transfers_complete_with_3_percent_loss(web):
    before = web.counters()["retransmissions"]
    web.relay.loss = 0.03
    try:
        for page in (*PAGES[LARGE], PAGES[SMALL][1]):
            web.fetch(page)
    finally:
        web.relay.loss = 0
    resent = web.counters()["retransmissions"] - before
    print(f"\n{web.relay.dropped} packets were dropped, and Xen sent {resent} slots again")
    assert web.relay.dropped and resent


def test_live_migration_is_refused_with_a_reason(host, web):
    receiver = "echo xl migration receiver ready, send binary domain data.; cat >/dev/null"
    status, output = host.attempt(f"xl migrate -s '' web '{receiver}'")
    assert status and f"Failed to enable logdirty: {errno.EBUSY}," in output
    until(lambda: "cannot migrate: its tunnels end" in host.console(), "Xen gives its reason")
    web.fetch(PAGES[SMALL][0])


def test_a_guest_that_was_not_allowed_gets_eperm(other):
    assert set(json.loads(other.guest.run("python3 /rogue.py refused"))) == {"EPERM"}
    status, output = other.guest.attempt(other.serve)
    assert status == 1 and "the provider has not allowed this guest" in output


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("allow other --ports 4600 --cells 17", 1, "can have --cells 16 and --heap 12 at most"),
        ("allow other --ports 4600 --heap 13", 1, "would oversubscribe"),
        ("allow other --ports 4400-4500", 1, "another domain has some of those ports"),
        ("allow other --ports 70000", 2, "--ports takes a number from 1 to 65535"),
        ("allow nobody --ports 4600", 2, "there is no domain 'nobody'"),
        ("limit other --cells 4", 1, "not allowed"),
        ("limit web --cells 4", 1, "web is using more than that"),
        ("limit web --flows 2000", 0, ""),
        ("list", 0, "16/16       256/2000"),
    ],
)
def test_hypacectl(host, other, words, status, message):
    result = host.attempt(f"hypacectl {words}")
    assert result.status == status and message in result.output


def test_a_guest_can_be_a_client_until_it_is_revoked(host, other, key, tmp_path):
    host.run(ALLOW_OTHER)
    with (
        servers.tcp_server(servers.echo) as echo,
        tunnel.serve(tmp_path, key, echo, "--cover", "1mbit") as server,
    ):
        connect = f"pacer connect --peer {HOST_ADDRESS}:{server.port} --key /client.key"
        pid = other.guest.start(f"{connect} --local 127.0.0.1:9000", "/run/connect.log")
        server.wait(lambda: server.counters()["handshakes"], "hear from the guest", 240)
        page = f"/site{PAGES[SMALL][1].path}"
        other.guest.wait_until(f"nc 127.0.0.1 9000 <{page} | cmp - {page}")

        host.run("hypacectl revoke other")
        other.guest.wait_until("grep 'the engine has stopped' /run/connect.log")
        other.guest.wait_until(f"! kill -0 {pid} || grep -q zombie /proc/{pid}/status")
        server.wait(lambda: server.counters()["tunnels_lost"], "lose its tunnel")
    assert [domain["name"] for domain in provider_view(host)["domains"]] == ["web"]


@contextmanager
def repeating(work):
    """Do the work over and over, and once more after the block has ended."""
    stop = Event()

    def repeat():
        for _ in range(200):
            if stop.is_set():
                break
            work()
        work()

    with ThreadPoolExecutor() as pool:
        done = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        done.result()


def test_bad_frames_limits_and_commands_are_refused(host, web, other):
    host.attempt(ALLOW_OTHER)
    with repeating(lambda: web.fetch(PAGES[LARGE][0])):
        answers = json.loads(other.guest.run(f"python3 /rogue.py calls {OTHER_PORT} {WEB_PORT}"))
    assert len(answers) > 25
    assert {what: got for what, (got, expected) in answers.items() if got != expected} == {}


def test_a_guest_with_corrupt_rings_is_destroyed_under_load(host, web, other, key, tmp_path):
    host.attempt(ALLOW_OTHER)
    other.guest.write("/run/key", keys.load(key).hex())
    other.guest.start(f"python3 /rogue.py rings {OTHER_PORT}", "/run/rogue.log")
    other.guest.wait_until("grep -c ^. /run/rogue.log")

    def push():
        with suppress(OSError), servers.dial(port) as connection:
            connection.settimeout(0.5)
            connection.sendall(noise(5000))
            connection.recv(1)

    def ring_faults():
        values = json.loads(other.guest.run("tail -n 2 /run/rogue.log").splitlines()[0])
        return dict(zip((c.name for c in counters.SECRET), values, strict=False))["ring_faults"]

    lost = web.client.counters()["tunnels_lost"]
    with tunnel.connect(tmp_path, key, host.udp[OTHER_PORT]) as client:
        client.wait_until_up()
        port = client.port
        with repeating(lambda: web.fetch(PAGES[LARGE][1])), repeating(push):
            until(lambda: ring_faults() >= 5, "the engine has met corrupt rings")
            heap = provider_view(host)["domains"][1]["used"]["heap"] // 1024
            host.run("xl destroy other")
    assert web.client.counters()["tunnels_lost"] == lost

    # A domain stays on the list, without its name, while anything holds one of its pages.
    host.wait_until("test $(xl list | wc -l) = 3")
    assert [domain["name"] for domain in provider_view(host)["domains"]] == ["web"]
    # Xen keeps a few page tables and allocator pages for reuse.
    until(lambda: other.free_kib_before - free_kib(host) <= 256, "Xen's heap is back")
    print(f"\nAn engine of {heap} KiB left {other.free_kib_before - free_kib(host)} KiB in use")
    assert heap > 1024
