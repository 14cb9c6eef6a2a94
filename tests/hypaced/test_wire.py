"""What tshark makes of live cells, given the exported keys."""

import os
import subprocess
from collections import Counter

import dpkt
import pytest

from pacer.lab.hypaced import Tap
from pacer.lab.servers import dial, echo, read_exactly, tcp_server
from pacer.lab.tunnel import connect, make_key, serve
from support.parts import keys_by_spi

MESSAGE = b"the cells of this tunnel hold this sentence"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder and the cells of two runs under one key, each with several rekeys."""
    top, found = tmp_path_factory.mktemp("wire"), []
    key = make_key(top / "client.key")
    for name in ("first", "restarted"):
        (folder := top / name).mkdir()
        shape = ["--cover", "20mbit", "--cover-up", "20mbit", "--export-keys", folder / "esp_sa"]
        with (
            tcp_server(echo) as backend,
            serve(folder, key, backend, *shape) as server,
            Tap(server.port) as tap,
            connect(folder, key, tap.port, "--rekey-log2", 8) as client,
            dial(client.port) as connection,
        ):
            connection.sendall(MESSAGE)
            assert read_exactly(connection, len(MESSAGE)) == MESSAGE
            for end in (server, client):
                end.wait(lambda end=end: end.counters()["rekeys"] >= 3, "rekey")
            assert "writing traffic keys" in server.log()
            cells = [(upward, data) for upward, data in tap.payloads[:] if any(data[:4])]
        # Far fewer than it takes for an SPI to be used again.
        found.append((folder, cells[:8000]))
    return found


def dissect(folder, cells):
    with (folder / "cells.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file, snaplen=65535, linktype=101)  # raw IP
        for _, data in cells:
            udp = dpkt.udp.UDP(sport=4500, dport=4500, ulen=8 + len(data), data=data)
            writer.writepkt(bytes(dpkt.ip.IP(p=17, data=udp)), 0)
    words = "tshark -r cells.pcap -T fields -e esp.icv_good -e esp.contained_data"
    words += " -o esp.enable_encryption_decode:TRUE -o esp.enable_authentication_check:TRUE"
    env = os.environ | {"WIRESHARK_CONFIG_DIR": str(folder)}
    text = subprocess.check_output(words.split(), cwd=folder, env=env, text=True)
    return [line.split("\t") for line in text.splitlines()]


def test_tshark_decrypts_and_authenticates_every_cell(runs):
    folder, cells = runs[0]
    assert (folder / "esp_sa").stat().st_mode & 0o777 == 0o600
    assert not any(MESSAGE in data for _, data in cells)
    forged = True, cells[0][1][:-1] + bytes([cells[0][1][-1] ^ 1])
    *rows, last = dissect(folder, [*cells, forged])
    assert [good in ("1", "True") for good, _ in [*rows, last]] == [True] * len(cells) + [False]
    carriers = {cell[0] for cell, row in zip(cells, rows, strict=True) if MESSAGE.hex() in row[1]}
    assert carriers == {True, False}


def test_no_key_and_iv_pair_repeats_across_rekey_or_restart(runs):
    pairs = Counter()
    for folder, cells in runs:
        keys = keys_by_spi(folder / "esp_sa")
        pairs.update((keys[int.from_bytes(data[:4])][:32], data[8:16]) for _, data in cells)
    assert len({key for key, _ in pairs}) >= 2 * 2 * 3
    assert max(pairs.values()) == 1
    # IVs do start again, so only fresh keys keep the pairs apart.
    assert max(Counter(iv for _, iv in pairs).values()) == 4
