"""Plays videos of real segment sizes. Live tunnels deliver them, and the simulator times them."""

from dataclasses import replace

import pytest

from pacer.attacks.defences import engine
from pacer.base.units import MS
from pacer.config import schedule, shape
from pacer.lab import player, video
from pacer.lab.data import data_path


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def classes(tmp_path, command):
    """Of the first twelve segments of sixteen videos: enough for a player's buffer to fill."""
    header, *rows = data_path("videos/longenough.csv").read_text().splitlines()
    rows = [row for row in rows if int(row.split(",")[0]) < 16 and int(row.split(",")[2]) < 12]
    (source := tmp_path / "videos.csv").write_text("\n".join([header, *rows]))
    command("cluster", source, "--min-size", 8, "--base", "video", "-o", tmp_path / "classes")
    return tmp_path / "classes"


@pytest.mark.parametrize(("slower", "stalls"), [(1, False), (4, True)], ids=["stock", "too slow"])
def test_the_schedule_keeps_a_player_fed(classes, monkeypatch, slower, stalls):
    site = schedule.load(classes / "site.toml")
    paced = {n: replace(c, spacing_ns=c.spacing_ns * slower) for n, c in site.classes.items()}
    largest = max(each.cells for each in paced.values())
    tunnel = engine.Tunnel(shape.Exchanges(replace(site, classes=paced)), 40 * MS, largest)
    monkeypatch.setattr(player, "time", clock := Clock())

    def fetch(row):
        visit = [engine.Turn(0, 500, 2000), engine.Turn(0, 200, int(row["bytes"]) + 300)]
        result = engine.exchanges(tunnel, visit, [0, int(row["class"])])
        assert not result.departures
        clock.sleep(result.finished)
        return b""

    playback = player.play(fetch, video.playlist(classes, "00", "4000k"), video.SEGMENT_SECONDS)
    assert bool(playback.stalls) == stalls


@pytest.mark.parametrize(
    ("two_tier", "link_rate"), [(False, 10e6), (True, None)], ids=["disk", "memcached"]
)
def test_segments_arrive_whole_and_indicated(tmp_path, classes, two_tier, link_rate):
    segments = video.playlist(classes, "00", "1000k")[:4]
    with (
        video.service(tmp_path / "www", classes, segments, two_tier) as web,
        video.delivery(tmp_path, web, classes / "site.toml", link_rate) as (server, port),
    ):
        assert video.watch(port, web, segments).sizes == [int(row["bytes"]) for row in segments]
        counters = server.counters()
    assert counters["indicators"] + counters["late_indicators"] >= len(segments)
    assert not counters["unknown_classes"]


def test_an_anchored_cache_sends_each_segments_class(tmp_path, classes):
    segments = video.playlist(classes, "00", "1000k")[:4]
    site = schedule.load(classes / "site.toml")
    with video.anchored(tmp_path / "www", classes, segments) as tiers:
        sizes = video.watch(tiers.port, tiers.web, segments).sizes
        front, backend = tiers.front.counters(), tiers.backend.counters()
    assert sizes == [int(row["bytes"]) for row in segments]
    # A reply whose indicator was late has the default class, and its bytes ride the cover.
    cells = sorted(site.classes[int(row["class"])].cells for row in segments)
    assert backend["round_cells"] >= sum(cells[: len(cells) - front["late_indicators"]])
    assert backend["round_cells"] <= sum(cells) + 10 * front["exchanges"]
