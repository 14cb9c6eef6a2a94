"""An audit never reassures wrongly, and says what it left out."""

import struct
import tarfile
from ipaddress import ip_address

import dpkt
import numpy as np
import pytest

from pacer.attacks import formats
from pacer.attacks.formats import CaptureOptions, text
from pacer.base.errors import InputError
from support.traces import run, shaped, unshaped

LEAKY, SOUND = unshaped(labels=2, each=24), shaped(labels=2, each=24)


def lay_out(folder, dataset, pattern):
    for number, (label, trace) in enumerate(dataset.items()):
        half = number // 2 % 2
        path = folder / pattern.format(label=label, n=number, part=("train", "test")[half], i=half)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.write_wang(trace))
    return folder


def audit(capsys, *words, model="none"):
    return run(capsys, "audit", *words, "--json", "--model", model)[:2]


def left_out(result):
    return {each["what"]: each["count"] for each in result["left_out"]}


@pytest.mark.parametrize(
    "pattern", ["{part}/{label}/{n}", "{part}/{label}-{n}", "set/{part}ing_data/{label}/{n}"]
)
def test_train_and_test_folders_are_a_split(tmp_path, capsys, pattern):
    status, result = audit(capsys, lay_out(tmp_path, LEAKY, pattern), model="kfp")
    assert (status, result["labels"]) == (1, {"page0": 24, "page1": 24})
    assert result["classifiers"][0]["tested"] == 24


@pytest.mark.parametrize(
    ("pattern", "level"),
    [("day{i}/{label}/{n}", "2"), ("day{i}/{label}-{n}", "name"), ("{part}/{label}_{n}", "name")],
)
def test_labels_that_lie_elsewhere_in_the_path_are_not_missed(tmp_path, capsys, pattern, level):
    status, result = audit(capsys, lay_out(tmp_path, LEAKY, pattern))
    assert status == 3 and f"--label-from {level}" in " ".join(result["reasons"])
    assert audit(capsys, tmp_path, "--label-from", level)[0] == 1


def test_folders_within_a_label_are_still_its_own(tmp_path, capsys):
    status, result = audit(capsys, lay_out(tmp_path, SOUND, "{label}/day{i}/{n}"))
    assert (status, list(result["labels"])) == (0, ["page0", "page1"])


def test_train_and_test_with_no_labels_clear_nothing(tmp_path, capsys):
    assert audit(capsys, lay_out(tmp_path, LEAKY, "{part}/{n}"))[0] == 3


def datagram(source, destination, size, number=0, hops=64):
    ports = (50000, 443) if source.endswith(("1", "5")) else (443, 50000)
    udp = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=8 + size, data=bytes(size))
    ends = {"src": ip_address(source).packed, "dst": ip_address(destination).packed}
    if ":" in source:
        return bytes(dpkt.ip6.IP6(**ends, nxt=17, plen=len(udp), hlim=hops, data=udp))
    return bytes(dpkt.ip.IP(**ends, p=17, id=number, ttl=hops, data=udp))


def capture(frames, link=101):
    return bytes(dpkt.pcap.LEFileHdr(linktype=link, snaplen=65535)) + b"".join(
        struct.pack("<4I", 0, 20 * n, len(frame), len(frame)) + frame
        for n, frame in enumerate(frames)
    )


def visit(client, server, replies):
    return [datagram(client, server, 80)] + [datagram(server, client, 900)] * replies


def two_addresses(folder, second, server, replies=(3, 6)):
    """The labels differ only in what the second address receives."""
    for label, count in zip("ab", replies, strict=True):
        (folder / label).mkdir()
        for number in range(24):
            frames = visit("10.0.0.1", "10.0.0.2", 20) + visit(second, server, count)
            (folder / label / f"{number}.pcap").write_bytes(capture(frames))
    return folder


def test_a_client_has_an_address_of_each_family(tmp_path, capsys):
    status, result = audit(capsys, two_addresses(tmp_path, "2001:db8::1", "2001:db8::2"))
    assert (status, result["left_out"]) == (1, [])
    status, result = audit(capsys, tmp_path, "--client", "10.0.0.1")
    assert status == 3 and left_out(result) == {"packets of other hosts": 24 * (4 + 7)}


def test_a_leak_among_the_packets_left_out_is_not_cleared(tmp_path, capsys):
    status, result = audit(capsys, two_addresses(tmp_path, "10.0.0.5", "10.0.0.2"))
    assert status == 3 and "--client" in result["reasons"][0]
    assert audit(capsys, tmp_path, "--client", "10.0.0.1", "--client", "10.0.0.5")[0] == 1


def test_other_hosts_are_reported_even_if_they_tell_nothing(tmp_path, capsys):
    two_addresses(tmp_path, "10.0.0.5", "10.0.0.2", (3, 3))
    report = tmp_path / "report.html"
    status, out, _ = run(capsys, "audit", tmp_path, "--model", "none", "--report", report)
    assert status == 0
    assert "packets of other hosts: 192" in out and "other hosts: 192" in report.read_text()


def cooked(version, interface, packet):
    kind = 0x86DD if packet[0] >> 4 == 6 else 0x0800
    if version == 1:
        return struct.pack(">HHH8xH", 0, 1, 6, kind) + packet
    return struct.pack(">HxxIHBB8x", kind, interface, 1, 0, 6) + packet


@pytest.mark.parametrize(("version", "link"), [(1, 113), (2, 276)])
def test_a_packet_that_crosses_three_interfaces_counts_once(version, link):
    ends = "10.0.0.1", "10.0.0.2"
    frames = [
        cooked(version, interface, datagram(*ends[::way], 100, number, 64 - interface // 3))
        for number, way in enumerate([1, -1, -1, 1], 1)
        for interface in (1, 2, 3)
    ]
    trace = formats.read_trace(capture(frames, link), "test", CaptureOptions())
    assert trace.sizes.tolist() == [128, -128, -128, 128]


def test_repeats_on_one_interface_and_a_change_of_interface_are_no_copies():
    same, other = (datagram("2001:db8::1", "2001:db8::2", size) for size in (100, 200))
    frames = [cooked(2, 1, same), cooked(2, 1, same), cooked(2, 2, other)]
    trace = formats.read_trace(capture(frames, 276), "test", CaptureOptions())
    assert trace.sizes.tolist() == [148, 148, 248]


@pytest.mark.parametrize("answer", ["np.ones((len(traces), 2))", "rng.random((len(traces), 2))"])
def test_a_model_that_cannot_learn_clears_nothing(tmp_path, capsys, answer):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "rng = np.random.default_rng(0)\n"
        "class Blind:\n"
        "    def __init__(self, settings): pass\n"
        "    def fit(self, traces, labels): pass\n"
        f"    def predict(self, traces): return {answer}\n"
    )
    lay_out(tmp_path / "set", SOUND, "{label}/{n}")
    status, result = audit(capsys, tmp_path / "set", model=f"{tmp_path}/mine.py:Blind")
    assert status == 3 and "planted" in result["reasons"][0]


def test_traces_with_no_sizes_promise_nothing_of_sizes(tmp_path, capsys):
    formats.save(SOUND, tmp_path / "set.npz", "wflib")
    effect = audit(capsys, tmp_path / "set.npz")[1]["smallest_effect"]
    assert effect["bytes"] is None and effect["seconds"] > 0
    out = run(capsys, "audit", tmp_path / "set.npz", "--model", "none")[1]
    assert "1 byte" not in out and "no sizes" in out


@pytest.mark.parametrize("row", [[1, -1, -1, 1, 0], [600, -1500, -80, 90, 0]])
def test_traces_with_no_times(tmp_path, capsys, row):
    np.savez(tmp_path / "set.npz", X=np.array([row] * 48, float), y=[0, 1] * 24)
    assert formats.load(tmp_path / "set.npz").traces[0].sizes.tolist() == row[:4]
    status, _, errors = run(capsys, "simulate", tmp_path / "set.npz", "--defence", "tamaraw")
    assert status == 2 and "no times" in errors
    status, result = audit(capsys, tmp_path / "set.npz")
    assert (status, result["smallest_effect"]["seconds"]) == (0, None)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("empty", [b"", b"time,size\n", capture([])])
def test_an_empty_trace_is_left_out_and_named(tmp_path, capsys, empty, packed):
    source = lay_out(tmp_path / "set", SOUND, "{label}/{n}")
    (source / "page0/failed").write_bytes(empty)
    if packed:
        with tarfile.open(source := tmp_path / "set.tar", "w") as archive:
            archive.add(tmp_path / "set", "set")
    status, result = audit(capsys, source)
    assert status == 0 and left_out(result)["empty traces"] == 1
    assert "page0/failed" in result["left_out"][-1]["first"]


def test_an_empty_row_of_wflib_is_left_out(tmp_path):
    np.savez(tmp_path / "set.npz", X=[[0.1, -0.3], [0, 0], [0.1, 0.2]], y=[0, 1, 1])
    assert len(formats.load(tmp_path / "set.npz")) == 2


@pytest.mark.parametrize("label", ["page0", "silent"])
def test_silence_that_marks_a_label_is_not_cleared(tmp_path, capsys, label):
    (lay_out(tmp_path, SOUND, "{label}/{n}") / label).mkdir(exist_ok=True)
    for number in range(24):
        (tmp_path / label / f"empty{number}").touch()
    status, result = audit(capsys, tmp_path)
    assert status == 3 and repr(label) in result["reasons"][0]


@pytest.mark.parametrize("first", ["nan 1", "abc -1", "O.5 -512"])
def test_a_bad_first_row_is_no_title(first):
    with pytest.raises(InputError, match="line 1"):
        formats.read_trace(f"{first}\n1 1\n".encode(), "test", CaptureOptions())


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#n/a", "#NAME?"])
@pytest.mark.parametrize("line", [1, 2])
def test_a_spreadsheets_error_is_no_comment(cell, line):
    text = "0\t1\n" * (line - 1) + f"{cell}\t-1\n# a comment!\n1\t1\n"
    with pytest.raises(InputError, match=f"line {line}"):
        formats.read_trace(text.encode(), "test", CaptureOptions())
    mended = formats.read_trace(text.replace(cell, "0.5").encode(), "test", CaptureOptions())
    assert len(mended) == line + 1


def test_titles_and_other_files_are_reported(tmp_path, capsys):
    lay_out(tmp_path, SOUND, "{label}/{n}")
    (tmp_path / "page0/0").write_text("lost row\n" + (tmp_path / "page0/0").read_text())
    (tmp_path / "page1/index.html").write_text("0\t1\n")
    result = audit(capsys, tmp_path)[1]
    assert left_out(result) == {"files that are not traces": 1, "lines taken for titles": 1}
    assert "lost row" in result["left_out"][1]["first"]


def test_a_damaged_file_is_skipped_only_on_request(tmp_path, capsys):
    (lay_out(tmp_path, SOUND, "{label}/{n}") / "page0/cut").write_text("0\t1\n0.5\n")
    status, _, errors = run(capsys, "audit", tmp_path)
    assert status == 2 and "page0/cut, line 2" in errors and "--skip-bad" in errors
    status, result = audit(capsys, tmp_path, "--skip-bad")
    assert (status, left_out(result)) == (0, {"damaged traces": 1})
