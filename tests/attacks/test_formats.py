"""Reading and converting traces."""

import csv
import gzip
import struct
import tarfile
from decimal import Decimal

import dpkt
import numpy as np
import pytest

from pacer.attacks import formats
from pacer.attacks.formats import CaptureOptions, End, packets, pcap
from pacer.base.errors import InputError
from pacer.lab.data import data_path
from support.traces import run, unshaped

CLIENT, SERVER, OTHER = (bytes([10, 0, 0, host]) for host in (1, 2, 3))


def udp(source, destination, ports, payload):
    datagram = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=8 + len(payload), data=payload)
    return bytes(dpkt.ip.IP(src=source, dst=destination, p=17, data=datagram))


def capture(*frames, link=101, snap=1 << 18):
    head = bytes(dpkt.pcap.LEFileHdr(linktype=link, snaplen=snap))
    return head + b"".join(
        struct.pack("<4I", 1_700_000_000, 10 * n, len(frame[:snap]), len(frame)) + frame[:snap]
        for n, frame in enumerate(frames)
    )


def sizes(data, **options):
    return formats.read_trace(data, "test", CaptureOptions(**options)).sizes.tolist()


def cells(*lengths):
    return b"".join(struct.pack(">II", 77, n).ljust(size, b"x") for n, size in enumerate(lengths))


def test_captures_read_as_tshark_reads_them():
    folder = data_path("captures")
    with (folder / "expected_tshark.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    found = []
    for name in dict.fromkeys(row["file"] for row in expected):
        frames = pcap.read_frames((folder / name).read_bytes(), name)
        rows = [
            dict.fromkeys(expected[0], "")
            | {
                "file": name,
                "frame.number": str(n + 1),
                "frame.time_epoch": f"{Decimal(int(frames.nanoseconds[n])).scaleb(-9):f}",
                "frame.len": str(frames.length[n]),
                "frame.cap_len": str(frames.captured[n]),
            }
            for n in range(len(frames.start))
        ]
        ip = packets.read_packets(frames, name)
        for frame, size, group in zip(ip.frame, ip.size, ip.group, strict=True):
            row, header = rows[frame], ip.headers[group]
            layer = "ip" if header.source.version == 4 else "ipv6"
            row |= {f"{layer}.src": str(header.source), f"{layer}.dst": str(header.destination)}
            if header.source_port is not None:
                tcp = header.protocol == packets.TCP
                layer = "tcp" if tcp else "udp"
                row[f"{layer}.srcport"] = str(header.source_port)
                row[f"{layer}.dstport"] = str(header.destination_port)
                row["tcp.len" if tcp else "udp.length"] = str(size - header.size + 8 * (not tcp))
        found += rows
        assert len(formats.load(folder / name).traces[0]) > 0
    assert len(found) == 162
    assert found == expected


def test_an_offloaded_tcp_frame_is_split():
    (trace,) = formats.load(data_path("captures") / "ipv6_tcp_gso.pcap").traces
    assert trace.sizes.tolist() == [1500] * 5


def test_trains_are_split_into_cells():
    one = udp(CLIENT, SERVER, (40000, 4500), cells(1200))
    train = udp(SERVER, CLIENT, (4500, 40000), cells(1200, 1200, 1200, 96))
    shorts = udp(CLIENT, SERVER, (40000, 4500), cells(96, 96))
    wire = [-1228] * 3 + [-124]
    assert sizes(capture(train, shorts)) == [*wire, 124, 124]
    assert sizes(capture(one, train, snap=64)) == [1228, *wire]
    assert sizes(capture(train, snap=64), cell_size=1200) == wire


def test_the_client_is_inferred_or_named():
    data = capture(
        udp(SERVER, CLIENT, (443, 50000), bytes(100)),
        udp(OTHER, bytes([224, 0, 0, 251]), (5353, 5353), bytes(1)),
        udp(CLIENT, SERVER, (50000, 443), bytes(10)),
    )
    assert sizes(data) == [-128, 38]
    assert sizes(data, client=End.parse("10.0.0.2")) == [128, -38]
    with pytest.raises(InputError, match="test: no packet .* --client"):
        sizes(data, client=End.parse("[::1]:80"))


def test_on_loopback_ports_tell_the_ends_apart():
    data = capture(
        udp(CLIENT, CLIENT, (50001, 50000), bytes(10)), udp(CLIENT, CLIENT, (50000, 50001), b"")
    )
    assert sizes(data) == sizes(gzip.compress(data)) == [38, -28]
    assert sizes(data, client=End.parse(":50000")) == [-38, 28]
    assert sizes(data, server=End.parse("10.0.0.1:50001")) == [-38, 28]


@pytest.mark.parametrize("form", formats.FORMATS)
def test_conversion_keeps_the_traces(tmp_path, capsys, form):
    original = unshaped(each=2)
    formats.save(original, tmp_path / "in", "maybenot")
    out = tmp_path / ("out.npz" if form == "wflib" else "out")
    assert run(capsys, "convert", tmp_path / "in", out, "--to", form)[0] == 0
    copy = formats.load(out)
    for (label, trace), (name, again) in zip(original.items(), copy.items(), strict=True):
        assert name == label
        np.testing.assert_allclose(again.times, trace.times, atol=2e-9)
        assert np.array_equal(again.sizes, np.sign(trace.sizes) if form == "wflib" else trace.sizes)
    status, _, errors = run(capsys, "convert", tmp_path / "in", out, "--to", form)
    assert status == 2 and "name a new" in errors


@pytest.mark.parametrize(
    "data",
    [
        b"0.0\t1\n0.5\t-1\n",
        b"10 1\n10.5   -1.0",
        b"\xef\xbb\xbfMy trace\r\ntime;size\r\n\r\n0,0;+1\r\n;\r\n0,5;-1\r\n",
        "0,0\t1\n0,5\t-1\n".encode("utf-16"),
        b'"0.0","1"\n"0.5","-1"\n',
        b"0,s\n500000000,r\n",
        b"0,sn,1\n500000000,rp,1\n",
        b"time,way\n0, S\n500000000; R\n",
    ],
)
def test_text_as_people_save_it(data):
    trace = formats.read_trace(data, "test", CaptureOptions())
    assert (trace.times.tolist(), trace.sizes.tolist()) == ([0, 0.5], [1, -1])


def test_wang_names_in_an_archive(tmp_path):
    (tmp_path / "batch").mkdir()
    for name in "2-0", "10-0", "my-site-1.cell", "7", "README.txt":
        (tmp_path / "batch" / name).write_text("0\t1\n")
    with tarfile.open(tmp_path / "set.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "batch", "batch")
    for source in "batch", "set.tar.xz":
        assert formats.load(tmp_path / source).names == ["2", "10", "my-site", "unmonitored"]


GOOD = capture(udp(CLIENT, SERVER, (40000, 4500), bytes(50)))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (GOOD[:-1], "truncated after 0"),
        (GOOD + bytes(7), "truncated after 1"),
        (GOOD[:10], "truncated"),
        (GOOD[:24], "no IP packets"),
        (gzip.compress(GOOD)[:-9], "truncated"),
        (capture(bytes(60), link=147), "unknown link type 147"),
        (b"", "no packets"),
        (b"0\t1\n0.1\tnan\n", "line 2"),
        (b"0\t1\n0.1\t0\n", "line 2"),
        (b"n/a\t1\n0.1\t1\n", "line 1"),
        (b"0,s,1\n1,x,1\n", "line 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, capsys, data, complaint):
    for label, content in ("a", GOOD), ("b", data):
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.pcap").write_bytes(content)
    status, _, errors = run(capsys, "audit", tmp_path)
    assert status == 2 and f"{tmp_path}/b/1.pcap" in errors and complaint in errors


def test_an_empty_label_is_named(tmp_path, capsys):
    formats.save(unshaped(each=1), tmp_path / "set", "pcap")
    (tmp_path / "set" / "forgotten").mkdir()
    status, _, errors = run(capsys, "audit", tmp_path / "set")
    assert status == 2 and "set/forgotten: this label has no traces" in errors


def test_damaged_captures_never_crash():
    rng = np.random.default_rng(0)
    refused = 0
    for path in sorted(data_path("captures").glob("*.pcap*")):
        for _ in range(60):
            data = np.frombuffer(path.read_bytes(), np.uint8).copy()
            data[rng.integers(4, min(len(data), 400), 4)] = rng.integers(0, 256, 4)
            try:
                sizes(data.tobytes())
            except InputError:
                refused += 1
    assert refused > 50


def test_wflib_as_wflib_writes_it(tmp_path):
    np.savez(tmp_path / "set.npz", X=[[0.1, -0.3, 0], [0.1, 0.2, -0.4]], y=[0.0, 1.0])
    dataset = formats.load(tmp_path / "set.npz", unmonitored="1")
    assert dataset.names == ["0", "unmonitored"]
    assert [trace.sizes.tolist() for trace in dataset.traces] == [[1, -1], [1, 1, -1]]
    np.savez(tmp_path / "set.npz", X=np.array([[1], [1, 2]], object), y=[0, 1])
    with pytest.raises(InputError, match="set.npz: not a readable"):
        formats.load(tmp_path / "set.npz")
