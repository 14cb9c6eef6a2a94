"""What `pacer cluster` says that it hides, it hides."""

import gzip
import json
import re
from collections import Counter

import numpy as np
import pytest

from pacer.config import schedule
from pacer.lab.sites import classes_in, rows


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            bytes(content) if isinstance(content, int) else content.encode()
        )


@pytest.fixture
def www(tmp_path):
    return tmp_path / "www"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def sequences(out):
    found = {}
    for row in rows(out / "segments.csv"):
        found.setdefault(row["video"], []).append((row["rendition"], row["segment"], row["class"]))
    return found


def media(names, head=""):
    segments = "".join(f"#EXTINF:2.0,\n{name}\n" for name in names)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n{head}{segments}#EXT-X-ENDLIST\n"


def hls_video(www, name, sizes):
    master = '#EXTM3U\n#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="en",URI="sound/v.m3u8"\n'
    for rendition, scale in ("high", 3), ("low", 2), ("sound", 1):
        segments = {f"s {n}.m4s": size * scale for n, size in enumerate(sizes)}
        head = '#EXT-X-MAP:URI="i.mp4"\n#EXT-X-KEY:METHOD=AES-128,URI="../key"\n'
        playlist = media([each.replace(" ", "%20") + "?t=1" for each in segments], head)
        fill(www / name / rendition, segments | {"v.m3u8": playlist, "i.mp4": 700, "../key": 16})
        if rendition != "sound":
            master += f"#EXT-X-STREAM-INF:BANDWIDTH={sum(sizes) * scale}\n{rendition}/v.m3u8\n"
    fill(www / name, {"master.m3u8": master})


def test_hls_videos_have_one_sequence_of_classes(www, out, command):
    library = {"a": [9000, 100], "b": [200, 8000, 50], "c": [90_000, 10], "d": [20, 95_000]}
    for name, sizes in library.items():
        hls_video(www, name, sizes)
    printed = command("cluster", www, "--min-size", 2, "-o", out)
    assert "4 videos in 2 groups" in printed and "warning" not in printed
    classes = classes_in(out)
    assert {str(path.relative_to(www)) for path in www.rglob("*") if path.is_file()} <= set(classes)
    for one, other in "ab", "cd":
        assert sequences(out)[f"{one}/master.m3u8"] == sequences(out)[f"{other}/master.m3u8"]
        for name in "high/s 0.m4s", "low/s 1.m4s", "sound/v.m3u8":
            assert classes[f"{one}/{name}"] == classes[f"{other}/{name}"]
    command("check", www, out, "--strict")


@pytest.mark.parametrize(
    ("playlist", "message"),
    [
        (media(["0.ts"]).replace("#EXT-X-ENDLIST", ""), "is it live?"),
        (media(["0.ts"], "#EXT-X-BYTERANGE:5@0\n"), "its own file"),
        (media(["https://cdn.test/0.ts"]), "use relative URLs"),
        (media(["0.ts"]).replace("2.0", "two"), "damaged"),
    ],
)
def test_hls_that_cannot_be_hidden_is_refused(www, out, command, playlist, message):
    fill(www, {"v.m3u8": playlist, "0.ts": 10})
    printed = command("cluster", www, "--min-size", 1, "-o", out, status=2)
    assert "v.m3u8" in printed and message in printed


def test_segments_as_documents_draw_a_warning(www, out, command):
    hls_video(www, "a", [10, 20])
    assert "names the video" in command(
        "cluster", www, "--min-size=2", "--kind=documents", "-o", out
    )


def mpd(extra="", length="PT8S"):
    return (
        f'<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" mediaPresentationDuration="{length}"><Period>'
        '<AdaptationSet><SegmentTemplate duration="2" media="$Number$.m4s"/>'
        f'<Representation id="hd"/></AdaptationSet>{extra}</Period></MPD>'
    )


def dash_videos(www, extra=""):
    for video in "ab":
        fill(www / video, {f"{n}.m4s": 1000 * n for n in (1, 2, 3, 4)} | {"v.mpd": mpd(extra)})


@pytest.mark.parametrize("lost", [1, 2, 4])
def test_a_missing_segment_keeps_its_place_and_so_do_the_rest(www, out, command, lost):
    dash_videos(www)
    (www / f"a/{lost}.m4s").unlink()
    assert f"'a/{lost}.m4s'" in command("cluster", www, "--min-size", 2, "-o", out)
    classes = classes_in(out)
    assert all(classes[f"a/{n}.m4s"] == classes[f"b/{n}.m4s"] for n in (1, 2, 3, 4))


def test_a_subtitle_file_is_one_more_segment(www, out, command):
    track = '<Representation id="en"><BaseURL>en.vtt</BaseURL></Representation>'
    dash_videos(www, f'<AdaptationSet mimeType="text/vtt">{track}</AdaptationSet>')
    fill(www, {"a/en.vtt": 300, "b/en.vtt": 7000, "poster.jpg": 5})
    assert "'poster.jpg'" in command("cluster", www, "--min-size", 2, "-o", out)
    assert classes_in(out)["a/en.vtt"] == classes_in(out)["b/en.vtt"]


def test_both_formats_over_the_same_segments_are_one_video(www, out, command):
    dash_videos(www)
    for video in "ab":
        fill(www / video, {"v.m3u8": media(f"{n}.m4s" for n in (1, 2, 3, 4))})
    assert "2 videos" in command("cluster", www, "--min-size", 2, "-o", out)
    assert classes_in(out)["a/v.m3u8"] == classes_in(out)["b/v.m3u8"]


@pytest.mark.parametrize(
    ("other", "message"), [("720P", "two ways"), ("720", "two ways"), ("hd", "not in all")]
)
def test_a_rendition_that_is_spelled_two_ways(tmp_path, out, command, other, message):
    (tmp_path / "v.csv").write_text(f"video,rendition,segment,bytes\na,720p,1,9\nb,{other},1,9\n")
    printed = command("cluster", tmp_path / "v.csv", "--min-size", 2, "-o", out)
    assert message in printed and repr(other) in printed


def mixed_site(seed):
    sizes = np.random.default_rng(seed).integers(100, 50_000, 52).tolist()
    suffixes = [".html"] * 25 + [".txt"] * 22 + [".css"] * 3 + [".png"] * 2
    site = {f"{seed}-{n}{suffix}": sizes[n] for n, suffix in enumerate(suffixes)}
    return site | {f"{seed}-changelog.gz": 1_000_000}


def fewest(out, suffix):
    return min(Counter(n for name, n in classes_in(out).items() if name.endswith(suffix)).values())


def test_pages_hide_among_pages(www, out, command):
    fill(www, mixed_site(0))
    printed = command("cluster", www, "--min-size", 8, "-o", out)
    assert min(fewest(out, ".html"), fewest(out, ".txt"), fewest(out, "")) >= 8
    assert fewest(out, ".css") == 3 and "3 styles" in printed
    site, classes = schedule.load(out / "site.toml"), classes_in(out)
    assert max(site.capacity(n) for name, n in classes.items() if name.endswith("html")) < 60_000
    pages = [row for row in rows(out / "groups.csv") if row["kind"] == "pages"]
    assert min(float(row["effective_size"]) for row in pages) == fewest(out, ".html")


@pytest.mark.parametrize("seed", range(4))
def test_an_update_keeps_like_with_like_and_parts_nobody(www, out, command, seed):
    fill(www, mixed_site(0))
    command("cluster", www, "--min-size", 8, "-o", out)
    before, rng = classes_in(out), np.random.default_rng(seed)
    for name in rng.permutation(list(before))[:20]:
        (www / name).unlink()
    command("check", www, out, status=1)
    fill(www, dict(list(mixed_site(1).items())[seed::5]) | {"new.pdf": 9})
    command("cluster", www, "--update", "-o", out)
    after = classes_in(out)
    moves = {(before[name], after[name]) for name in before.keys() & after.keys()}
    assert len(moves) == len(dict(moves))
    assert min(fewest(out, ".html"), fewest(out, "")) >= 8
    command("check", www, out, "--strict")


def test_classes_that_mix_kinds_are_kept_and_reported(www, out, command):
    fill(www, mixed_site(0))
    command("cluster", www, "--min-size", 8, "--mix-kinds", "-o", out)
    state, before = json.loads((out / "cluster.json").read_text()), classes_in(out)
    del state["settings"]["mix_kinds"]
    (out / "cluster.json").write_text(json.dumps(state | {"format": 1}))
    assert f"{fewest(out, '.html')} pages" in command("cluster", www, "--update", "-o", out)
    assert classes_in(out) == before


def test_visits_give_the_effective_size(tmp_path, www, out, command):
    fill(www, dict.fromkeys(["index.html", "é b.html", "c.html", "d.html"], 10))
    requests = [("/docs/?q=1", 200)] * 6 + [("/docs/%C3%A9%20b.html", 304), ("/docs/c.html", 200)]
    requests += [("/docs/d.html", 404), ("/elsewhere", 200)]
    lines = [f'::1 - - [x] "GET {path} HTTP/1.1" {code} 5 "-" "-"\r\n' for path, code in requests]
    (log := tmp_path / "log.gz").write_bytes(gzip.compress("".join([*lines, "torn"]).encode()))
    words = "cluster", www, "--min-size", 4, "--access-log", log, "-o", out
    assert "check --prefix" in command(*words, status=2)
    printed = command(*words, "--prefix", "/docs")
    assert [list(row.values()) for row in rows(out / "groups.csv")] == [
        ["1", "pages", "4", "8", "1.3"]
    ]
    assert "log.gz:11: left out 1 lines" in printed and "left out 1 visits" in printed
    assert "one of 4 pages draws" in printed


@pytest.mark.parametrize("name", ["site.toml", "nginx.conf", "classes.csv"])
def test_nothing_is_overwritten_unasked(www, out, command, name):
    fill(www, {"a": 1, "b": 2})
    fill(out, {name: "mine"})
    assert "--update" in command("cluster", www, "--min-size", 2, "-o", out, status=2)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    command("cluster", www, "--min-size", 2, "-o", out, "--replace")
    command("cluster", www, "--min-size", 2, "-o", out)  # which changes nothing


def test_the_padding_that_is_reported_is_the_padding_that_is_sent(www, out, command):
    def worst(*words):
        printed = command("cluster", www, "-o", out, *words)
        sent = schedule.load(out / "site.toml").capacity(1) / 100_000 - 1
        return float(re.search(r"([\d.]+)% at worst", printed)[1]) / 100, sent

    fill(www, {"a": 100_000, "b": 100_000})
    worst("--min-size", 2)
    fill(www, {"a": 900_000})
    worst("--update")
    fill(www, {"a": 100_000})
    reported, sent = worst("--update")
    assert reported == pytest.approx(sent, rel=0.02) and sent > 8
    assert worst("--update", "--shrink") == pytest.approx((0, 0), abs=0.05)
