"""From HAR files to classes of page loads, and the file that holds those."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pacer import config
from pacer.base.errors import InputError
from pacer.base.units import MS
from pacer.config import schedule, visits
from pacer.lab.sites import classes_in
from pacer.lab.tunnel import make_key
from pacer.main import main
from pacer.profpace import har, loads

MANUAL = Path(__file__).parents[2] / "Documentation/visits.md"


def entry(path, at_ms, size, connection="1", status=200, host="site.test", **more):
    """As Firefox writes one. Each reply takes 100 ms to begin, and 10 more to end."""
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=at_ms)
    return {
        "startedDateTime": started.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "connection": connection,
        "request": {"url": f"https://{host}{path}", "headersSize": 400, "bodySize": 0},
        "response": {
            "status": status,
            "httpVersion": "HTTP/2",
            "headersSize": 100,
            "bodySize": size,
        },
        "timings": {"blocked": -1, "dns": 0, "connect": -1, "send": 0, "wait": 100, "receive": 10},
    } | more


def page(path, size, depth=1):
    """Each style sheet is asked for 40 ms after the reply before it."""
    return [entry(path, 0, size), *(entry(f"/{n}.css", 150 * n, 5000) for n in range(1, depth + 1))]


def levels(entries):
    [load] = har.loads_in({"log": {"entries": entries}}, "test")
    return [(each.down, each.up, round(each.think_ms)) for each in loads.levels_of(load, 1440)]


def save(folder, pages):
    folder.mkdir(exist_ok=True)
    for number, entries in enumerate(pages):
        (folder / f"{number}.har").write_text(json.dumps({"log": {"entries": entries}}))
    return folder


@pytest.fixture
def cluster(tmp_path, capsys):
    def run(pages, *words, status=0):
        words = ["cluster", save(tmp_path / "har", pages), "-o", tmp_path / "out", *words]
        result = main(list(map(str, words)))
        printed = "".join(capsys.readouterr())
        assert result == status, printed
        return printed

    return run


def test_a_request_is_one_level_above_the_replies_before_it():
    assert levels(
        [
            entry("/", 0, 13_000),
            entry("/a.css", 105, 1000),
            entry("/b.js", 140, 20_000),
            entry("/c.woff", 320, 100),
        ]
    ) == [(10, 1, 0), (16, 1, 30), (1, 1, 70)]


def test_a_new_connection_takes_a_round_and_a_redirect_none():
    moved = entry("/old", -200, 0, status=301)
    second = entry("/a.css", 150, 1000, connection="2")
    assert levels([moved, entry("/", 0, 100), second]) == [(1, 1, 0), (5, 2, 40), (1, 1, 0)]


def test_pages_are_grouped_by_bytes_and_by_round_trips(cluster, tmp_path):
    kinds = {"small": (20_000, 1), "deep": (10_000, 4), "large": (400_000, 1)}
    pages = [page(f"/{k}/{n}.html", s + 9000 * n, d) for k, (s, d) in kinds.items() for n in (0, 1)]
    assert "Wrote 3 classes" in cluster(pages, "--min-size", 2)
    classes = classes_in(tmp_path / "out")
    assert len({(name.split("/")[0], number) for name, number in classes.items()}) == 3
    assert (tmp_path / "out/classes.map").read_text().startswith("pacer-map 1 unknown 0\n")

    made = visits.load(tmp_path / "out/visits.toml").classes[classes["small/0.html"]]
    # The page and its style sheet; then room for a late page, and the style sheet again.
    assert [each.down for each in made] == [24, 5, 19, 5]
    assert [round(each.wait_ns / MS, -1) for each in made] == [40, 100, 100, 100]


def test_long_waits_are_split_and_spares_can_be_left_out(cluster, tmp_path):
    cluster([[entry("/", 0, 100), entry("/a", 709, 5000)]], "--min-size", 1, "--spares", 0)
    made = visits.load(tmp_path / "out/visits.toml").classes[1]
    assert made == ((3, 200 * MS, 1), (1, 200 * MS, 1), (1, 200 * MS, 2), (5, 100 * MS, 1))
    assert classes_in(tmp_path / "out") == {"index.html": 1}


def test_an_update_parts_no_classmates(cluster, tmp_path):
    sizes = {"a": 1000, "b": 2000, "c": 90_000, "d": 91_000}
    cluster([page(f"/{name}", size) for name, size in sizes.items()], "--min-size", 2)
    before = classes_in(tmp_path / "out")
    changed = [page(f"/{n}", size) for n, size in (sizes | {"a": 200_000, "e": 90_500}).items()]
    assert "--update" in cluster(changed, "--min-size", 2, status=2)
    cluster(changed, "--update")
    assert classes_in(tmp_path / "out") == before | {"e": before["c"]}
    assert visits.load(tmp_path / "out/visits.toml").classes[before["b"]][0].down > 146
    assert main(["check", str(tmp_path / "har"), str(tmp_path / "out")]) == 2


def test_one_file_may_hold_many_pages_however_it_was_saved(tmp_path):
    entries = [each | {"pageref": name} for name in "ab" for each in page(f"/{name}%20", 100)]
    text = json.dumps({"log": {"entries": entries[::-1]}}, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "SITE.HAR").write_bytes(text.encode(encoding))
        words = [
            "cluster",
            tmp_path / "SITE.HAR",
            "--min-size",
            2,
            "--replace",
            "-o",
            tmp_path / "o",
        ]
        assert main(list(map(str, words))) == 0
        assert classes_in(tmp_path / "o") == {"a ": 1, "b ": 1}


def test_what_would_show_draws_a_warning(cluster):
    parts = [entry("/b", 150, 9), entry("/x.js", 150, 9, host="cdn.test")]
    printed = cluster([[entry("/a", 0, 9), *parts], page("/b", 9)], "--min-size", 2)
    assert "as /a does from cdn.test" in printed and "as /b is of /a" in printed


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ([], "holds no request"),
        (None, "log.entries is not as in HAR 1.2"),
        ([entry("/", 0, 9, timings=None)], "entry 1 is not as in HAR 1.2"),
        ([entry("/", 0, float("inf"))], "bodySize is out of range"),
        ([entry("/", 0, 9, status=404)], "gave no page"),
        ([entry("/", 0, 9), entry("/a", 150, 0, status=304)], "entry 2 came from a cache"),
        (page("/", 9, depth=40), "over 40 round trips"),
        (page("/", 60 << 20), "past the limits"),
    ],
)
def test_a_bad_recording_is_refused(cluster, tmp_path, entries, complaint):
    assert complaint in cluster([entries], "--min-size", 1, status=2)
    assert not (tmp_path / "out").exists()


def test_the_manuals_file_loads_and_comes_back_the_same(tmp_path):
    text = re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    given = visits.loads(text)
    assert visits.loads(visits.dumps(given)) == given
    assert given == visits.Visits({0: visits.OPENING, 1: given.classes[1]})
    with pytest.raises(InputError, match="give this file to --visits"):
        schedule.loads(text)

    (tmp_path / "visits.toml").write_text(text)
    make_key(tmp_path / "a.key")
    (tmp_path / "pacer.toml").write_text(
        'listen = "127.0.0.1:0"\nshape.pages.visits = "visits.toml"\n'
        'service.0.to = "127.0.0.1:443"\nclient.a.key = "a.key"\n'
    )
    assert config.load(tmp_path / "pacer.toml").page_loads == [given]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[default]", "has no [visits]"),
        ('[visits]\ndecide = "11ms"', "raise delay or lower decide"),
        ('[visits]\n[class.1]\ndown = [1, 2]\nwait = "1ms"\nup = 1', ":2: [class.1] has 2 of down"),
        ('[visits]\n[class.1]\ndown = 1\nwait = "1.5ms"\nup = 1', ":4: [class.1] wait is finer"),
        ('[visits]\n[class.1]\ndown = 0\nwait = "1ms"\nup = 1', ":3: [class.1] down is wrong"),
        ("[visits]\n[class.x]", "needs a number from 0"),
    ],
)
def test_a_bad_file_is_refused(text, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        visits.loads(text)
