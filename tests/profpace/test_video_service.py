"""Plays videos of real segment sizes through tunnels."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pacer.lab import player, video
from pacer.lab.data import data_path


def test_the_player_sees_a_stall():
    def fetch(name):
        time.sleep(0.3 if name == 8 else 0)
        return b""

    assert player.play(fetch, range(10), 0.01).stalls


@pytest.mark.parametrize("two_tier", [False, True], ids=["disk", "memcached"])
def test_videos_play_with_no_stall(tmp_path, command, two_tier):
    # Ten segments of sixteen videos: enough for the buffer to fill, and then to wait for room.
    header, *rows = data_path("videos/longenough.csv").read_text().splitlines()
    rows = [row for row in rows if int(row.split(",")[0]) < 16 and int(row.split(",")[2]) < 10]
    source, classes = tmp_path / "videos.csv", tmp_path / "classes"
    source.write_text("\n".join([header, *rows]))
    command("cluster", source, "--min-size", 8, "--base", "video", "-o", classes)
    viewers = {
        None: video.playlist(classes, "00", "1000k"),
        10e6: video.playlist(classes, "01", "1000k"),
    }

    def view(link_rate):
        folder = tmp_path / f"viewer-{link_rate}"
        folder.mkdir()
        with video.delivery(folder, web, classes / "site.toml", link_rate) as (server, port):
            return video.watch(port, web, viewers[link_rate]), server.counters()

    with (
        video.service(tmp_path / "www", classes, sum(viewers.values(), []), two_tier) as web,
        ThreadPoolExecutor() as pool,
    ):
        for segments, (playback, counters) in zip(
            viewers.values(), pool.map(view, viewers), strict=True
        ):
            assert playback.sizes == [int(row["bytes"]) for row in segments]
            assert counters["indicators"] > 0 == counters["unknown_classes"]
            late = counters["late_batches"] / counters["batches"]
            print(f"{playback}; {late:.0%} of batches were late")
            if playback.stalls and late > 0.25:
                pytest.skip(
                    f"this machine is too busy to keep time: {late:.0%} of batches were late"
                )
            assert not playback.stalls
