"""What is left of a session that was replaced: nothing in memory, and a capture for tshark."""

import csv
import mmap
import os
import subprocess
from array import array
from itertools import groupby
from pathlib import Path

import dpkt
import pytest

from pacer.lab.hypaced import Tap
from pacer.lab.servers import dial, read_exactly
from pacer.lab.tunnel import connect, serve

MESSAGE = b"the cells of this tunnel hold this sentence"
PAGE = mmap.PAGESIZE


def memory_of(pid):
    """Yield each run of pages that are present or swapped. Regions are large, and mostly absent."""
    process = Path(f"/proc/{pid}")
    with (process / "mem").open("rb", 0) as memory, (process / "pagemap").open("rb", 0) as pages:
        for line in (process / "maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(each, 16) // PAGE for each in span.split("-"))
            if rights.startswith("rw"):
                entries = array("Q", os.pread(pages.fileno(), 8 * (end - start), 8 * start))
                for present, run in groupby(entry >> 62 > 0 for entry in entries):
                    count = sum(1 for _ in run)
                    if present:
                        yield os.pread(memory.fileno(), count * PAGE, start * PAGE)
                    start += count


def found_in(end, secrets):
    """Half of a key is enough, and X25519 changes a key's first and last bytes."""
    with end.suspended():
        pids = [end.pid, *end.daemons().values()]
        memory = b"".join(run for pid in pids for run in memory_of(pid))
    return {secret for secret in secrets if secret[1:17] in memory or secret[15:31] in memory}


def told(path, kinds=b"edk"):
    data = path.read_bytes()
    return [data[at + 1 : at + 33] for at in range(0, len(data), 33) if data[at] in kinds]


def exported(path):
    return [bytes.fromhex(row[5][2:66]) for row in csv.reader(path.read_text().splitlines())]


@pytest.fixture
def ends(tmp_path, ids, echo):
    shim = tmp_path / "tattle.so"
    build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", Path(__file__).with_name("tattle.c")]
    subprocess.run([*build, "-Wl,--no-as-needed", "-lcrypto", "-o", shim], check=True)

    def watched(name):
        return {"prefix": ["env", f"LD_PRELOAD={shim}", f"TATTLE={tmp_path / name}"]}

    flags = ("--cover", "1mbit", "--export-keys", tmp_path / "esp_sa")
    with (
        serve(tmp_path, ids, echo, *flags, **watched("server")) as server,
        Tap(server.port) as tap,
        connect(tmp_path, ids, tap.port, "--renew", "2s", **watched("client")) as client,
    ):
        yield server, tap, client


def renew(server, times):
    goal = server.counters()["renewals"] + times
    server.wait(lambda: server.counters()["renewals"] >= goal, "replace its session")


def test_old_keys_are_wiped_and_a_capture_can_still_be_read(tmp_path, ends):
    server, tap, client = ends
    with dial(client.port) as connection:
        for _ in range(2):
            connection.sendall(MESSAGE)
            assert read_exactly(connection, len(MESSAGE)) == MESSAGE
            renew(server, 1)
    old = {*told(tmp_path / "server"), *told(tmp_path / "client"), *exported(tmp_path / "esp_sa")}
    assert len(old) > 70 and len(told(tmp_path / "server", b"e")) >= 3
    renew(server, 3)

    # With the server away, the client's newest hello waits for an answer, and its session stays.
    with client.suspended():
        live = set(exported(tmp_path / "esp_sa")) - old
        found = found_in(server, old | live)
    assert len(found & live) >= 2 and not found & old
    with server.suspended():
        hellos = client.counters()["hellos_sent"]
        client.wait(lambda: client.counters()["hellos_sent"] >= hellos + 2, "say hello")
        with client.suspended():
            waiting = set(told(tmp_path / "client", b"e")[-2:])
            live = set(exported(tmp_path / "esp_sa")) - old
            found = found_in(client, old | live | waiting)
    assert found & waiting and len(found & live) >= 2 and not found & old

    cells = [data for _, data in tap.payloads[:] if any(data[:4])]
    assert not any(MESSAGE in data for data in cells)
    with (tmp_path / "cells.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file, snaplen=65535, linktype=101)  # raw IP
        for data in cells:
            udp = dpkt.udp.UDP(sport=4500, dport=4500, ulen=8 + len(data), data=data)
            writer.writepkt(bytes(dpkt.ip.IP(p=17, data=udp)), 0)
    words = "tshark -r cells.pcap -T fields -e esp.icv_good -e esp.spi -e esp.contained_data"
    words += " -o esp.enable_encryption_decode:TRUE -o esp.enable_authentication_check:TRUE"
    env = os.environ | {"WIRESHARK_CONFIG_DIR": str(tmp_path)}
    text = subprocess.check_output(words.split(), cwd=tmp_path, env=env, text=True)
    rows = [line.split("\t") for line in text.splitlines()]
    assert [good in ("1", "True") for good, _, _ in rows] == [True] * len(cells)
    assert len({spi for _, spi, plain in rows if MESSAGE.hex() in plain}) >= 4
