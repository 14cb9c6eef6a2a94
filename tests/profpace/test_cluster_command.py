"""`pacer cluster`, `--update` and `pacer check`, as a tenant runs them."""

import gzip
import os
import tomllib
from pathlib import Path

import pytest

from pacer import config
from pacer.config import schedule
from pacer.lab.sites import classes_in, rows

STOCK = Path(__file__).parents[2] / "schedules"


def schedules(out):
    return tomllib.loads((out / "site.toml").read_text())


def fill(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * size)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def site(tmp_path, out, command):
    folder = tmp_path / "www"
    fill(folder, {"a": 1000, "b": 1100, "c": 50_000, "d": 51_000, "e/f": 200_000, "g": 210_000})
    command("cluster", folder, "--min-size", 2, "-o", out)
    return folder


def test_a_folder_gets_classes_and_a_map(site, out, command):
    assert classes_in(out) == {"a": 1, "b": 1, "c": 2, "d": 2, "e/f": 3, "g": 3}
    lines = (out / "classes.map").read_text().splitlines()
    assert lines[0] == "pacer-map 1 unknown 3"
    assert "3 /e/f" in lines
    assert "All 6 objects fit" in command("check", site, out)


def test_names_come_back_unchanged(tmp_path, out, command):
    names = [" lead", 'q"uote', "a,b", "semi;colon", "$x", "é", "new\nline", os.fsdecode(b"\xff")]
    fill(tmp_path / "<i>", dict.fromkeys(names, 10))
    command("cluster", tmp_path / "<i>", "--min-size", 2, "-o", out)
    assert set(classes_in(out)) == set(names)
    assert "<i>" not in (out / "report.html").read_text()
    command("check", tmp_path / "<i>", out, "--strict")


def test_classes_follow_the_bytes_that_are_served(tmp_path, out, command):
    www = tmp_path / "www"
    fill(www, {"plain.html": 500_000, "small.bin": 600, "large.bin": 500_000, "app.js": 500_000})
    (www / "noise.html").write_bytes(os.urandom(490_000))
    (www / "app.js.gz").write_bytes(gzip.compress((www / "app.js").read_bytes()))
    command(
        "cluster", www, "--min-size", 2, "-o", out, "--gzip=6", "--precompressed", "--mix-kinds"
    )
    small, large = ["plain.html", "small.bin", "app.js"], ["large.bin", "noise.html"]
    assert classes_in(out) == dict.fromkeys(small, 1) | dict.fromkeys(large, 2)


def test_links_are_followed_but_loops_and_the_output_are_not(site, command):
    (site / "e/loop").symlink_to(site)
    (site / "alias").symlink_to(site / "e")
    (site / "broken").symlink_to("nowhere")
    for _ in range(2):
        command("cluster", site, "--min-size", 2, "-o", site / "out")
        assert set(classes_in(site / "out")) == {"a", "b", "c", "d", "e/f", "g", "alias/f"}


def test_an_outgrown_page_fails_the_check_and_its_class_grows(site, out, command):
    before = classes_in(out)
    with (out / "site.toml").open("a") as file:
        file.write('delay = "77ms"\n')
    fill(site, {"a": 90_000})
    assert "'a' has 90,000 bytes" in command("check", site, out, status=1)
    command("cluster", site, "-o", out, "--update")
    assert classes_in(out) == before
    assert schedules(out)["class"]["3"]["delay"] == "77ms"
    command("check", site, out)


def test_new_pages(site, out, command):
    fill(site, {"new": 40_000})
    assert "'new' is new" in command("check", site, out)
    command("check", site, out, "--strict", status=1)
    fill(site, {"huge": 900_000})
    assert "'huge' is new and has 900,000 bytes" in command("check", site, out, status=1)
    command("cluster", site, "-o", out, "--update")
    assert (classes_in(out)["new"], classes_in(out)["huge"]) == (2, 3)
    command("check", site, out, "--strict")


def test_a_class_that_shrank_fails_the_check_and_joins_another(site, out, command):
    (site / "b").unlink()
    assert "class 1 is down to 1 of the 2" in command("check", site, out, status=1)
    command("cluster", site, "-o", out, "--update")
    assert classes_in(out) == {"a": 2, "c": 2, "d": 2, "e/f": 3, "g": 3}


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbfname,bytes\r\n\r\n"\xc3\xa9,1",1200\r\nb,5\r\n,\r\n',
        b"Sizes of our site\n\nBytes;Owner;Name\n1.200;me;\xe9,1\n5;;b\n",
        'name\tbytes\n"é,1"\t1,200\nname\tbytes\nb\t5.0\n'.encode("utf-16"),
        b'name, bytes\r"\xc3\xa9,1", 1200\r b , 5\r',
    ],
)
def test_lists_read_alike_however_they_were_saved(tmp_path, out, command, text):
    (tmp_path / "sizes.csv").write_bytes(text)
    assert "23,900% at worst" in command(
        "cluster", tmp_path / "sizes.csv", "--min-size", 2, "-o", out
    )
    assert set(classes_in(out)) == {"é,1", "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("name,bytes\n", "nothing to cluster"),
        ("a,1\nb,2\n", "make the first line"),
        ("name,bytes\na,1\n", "only 1 documents, but --min-size is 2"),
        ("name,bytes\na,1\n\nb,-2\n", "sizes.csv:4: bytes is '-2'"),
        ("name,bytes\na,1\nb,1.234\n", "sizes.csv:3: bytes is '1.234'"),
        ("name,bytes\na,1\nb\n", "sizes.csv:3: bytes is ''"),
        ("name,bytes\na,1\nb,1,200\n", "sizes.csv:3: too many fields"),
        ("name,bytes\na,1\n,2\n", "sizes.csv:3: '' is no name"),
        ("name,bytes\na,1\nb,2\na,3\n", "sizes.csv:4: 'a' is listed twice"),
        ("name,bytes\na,1\nb,2\nTotal,3\n", "sums the others"),
        ("video,rendition,segment,bytes\na,r,0,1\na,r,0,2\n", "sizes.csv:3: a second segment"),
    ],
)
def test_a_bad_list_is_refused_and_nothing_is_written(tmp_path, out, command, text, message):
    (tmp_path / "sizes.csv").write_text(text)
    assert message in command(
        "cluster", tmp_path / "sizes.csv", "--min-size", 2, "-o", out, status=2
    )
    assert not out.exists()


def test_an_empty_folder_and_a_missing_plan_are_refused(tmp_path, out, command):
    assert "nothing to cluster" in command(
        "cluster", tmp_path, "--min-size", 1, "-o", out, status=2
    )
    assert "an earlier `pacer cluster`" in command("check", tmp_path, out, status=2)


def write_videos(path, videos):
    lines = [
        f"{video},{rendition},{number},{size * scale}\n"
        for video, sizes in videos.items()
        for rendition, scale in (("low", 1000), ("high", 3000))
        for number, size in enumerate(sizes)
    ]
    path.write_text("video,rendition,segment,bytes\n" + "".join(lines))


def shapes(out):
    found = {}
    for row in rows(out / "segments.csv"):
        found.setdefault(row["video"], []).append((row["rendition"], row["segment"], row["class"]))
    return found


@pytest.mark.parametrize("options", [[], ["--algorithm", "greedy"], ["--max-classes", 3]])
def test_videos_of_a_cluster_have_one_sequence_of_classes(tmp_path, out, command, options):
    library = {"a": [10, 20], "b": [11, 19, 5], "c": [90, 80, 70, 60], "d": [95, 85, 60, 66]}
    source = tmp_path / "videos.csv"
    write_videos(source, library)
    command("cluster", source, "--min-size", 2, "-o", out, *options)
    before = shapes(out)
    assert before["a"] == before["b"] != before["c"] == before["d"]
    assert classes_in(out)["a/low/2.m4s"] == classes_in(out)["b/low/2.m4s"]
    command("check", source, out, "--strict")

    write_videos(source, library | {"a": [10, 500], "e": [90, 80, 70, 60, 50]})
    assert "'a/high/1.m4s' has 1,500,000 bytes" in command("check", source, out, status=1)
    command("cluster", source, "-o", out, "--update")
    after = shapes(out)
    assert after["a"] == after["b"] == before["a"]
    assert after["c"] == after["d"]
    assert after["e"] in (after["a"], after["c"])
    command("check", source, out, "--strict")


MANIFEST = """<MPD xmlns="urn:mpeg:dash:schema:mpd:2011"><Period><AdaptationSet>{}
<Representation id="hd" bandwidth="9">{}</Representation></AdaptationSet></Period></MPD>"""


def test_a_dash_folder(tmp_path, out, command):
    www = tmp_path / "www"
    numbered = ["a/hd/i.mp4", "a/hd/001.m4s", "a/hd/002.m4s", "a/hd/003.m4s"]
    timed = ["b/m/9-i", "b/m/9-100", "b/m/9-110"]
    listed = ["c/i", "c/x y", "c/z"]
    fill(www, dict.fromkeys(numbered + timed + listed, 5000))
    for video, parts in {
        "a": (
            '<SegmentTemplate duration="2" initialization="$RepresentationID$/i.mp4" '
            'media="$RepresentationID$/$Number%03d$.m4s"/>',
            "",
        ),
        "b": (
            '<BaseURL>m/</BaseURL><SegmentTemplate initialization="$Bandwidth$-i"/>',
            '<SegmentTemplate media="$Bandwidth$-$Time$"><SegmentTimeline>'
            '<S t="100" d="10" r="1"/></SegmentTimeline></SegmentTemplate>',
        ),
        "c": (
            "",
            '<SegmentList><Initialization sourceURL="i"/>'
            '<SegmentURL media="x%20y"/><SegmentURL media="z"/></SegmentList>',
        ),
    }.items():
        (www / video / "v.mpd").write_text(MANIFEST.format(*parts))
    command("cluster", www, "--min-size", 3, "-o", out)
    others = ["a/v.mpd", "b/v.mpd", "c/v.mpd", "b/v.mpd.pad/hd/3", "c/v.mpd.pad/hd/3"]
    assert set(classes_in(out)) == {*numbered, *timed, *listed, *others}
    assert len({tuple(shape) for shape in shapes(out).values()}) == 1

    (www / "c/v.mpd").write_text(MANIFEST.format("", "<BaseURL>z</BaseURL><SegmentBase/>"))
    assert "each segment as its own file" in command("check", www, out, status=2)


@pytest.mark.parametrize("name", schedule.STOCK)
def test_a_stock_schedule_gives_its_timing(site, out, command, name):
    command("cluster", site, "--min-size", 2, "--base", name, "-o", out, "--replace")
    stock, made = schedule.load(STOCK / f"{name}.toml"), schedule.load(out / "site.toml")
    assert (made.default, made.first) == (stock.default, stock.first)
    assert made.classes[1].spacing_ns == stock.default.spacing_ns


def test_the_stock_configuration_for_browsers_loads():
    assert config.load(STOCK / "browsing.toml").shapes["browsing"].burst_ns
