"""`pacer profile`, on logs whose delays and sizes are known."""

import json
from itertools import count

import numpy as np
import pytest

from pacer import abi
from pacer.abi import eventlog
from pacer.abi.eventlog import Event, Kind
from pacer.base.units import MS, US
from pacer.config import schedule

PAYLOAD = schedule.payload_bytes()


class Log:
    """Writes flows that each have a handshake, and then one exchange."""

    def __init__(self, path):
        self.path, self.flows = path, count(1)
        self.events = [Event(0, 0, 0, 1440, 0, Kind.START, 0)]

    def flow(self, steps, flags=eventlog.SERVER):
        flow = next(self.flows)
        steps = [(0, 0, Kind.OPEN, 0), *steps, (900 * MS, steps[-1][1], Kind.CLOSE, 0)]
        self.events += [
            Event(flow * MS + int(time), flow, exchange, value, 0, kind, flags)
            for time, exchange, kind, value in steps
        ]

    def request(self, class_id, writes, indicated=100 * US):
        handshake = [(0, 1, Kind.RELEASE, 500), (20 * MS, 1, Kind.WRITE, 10 * PAYLOAD)]
        anchor = 50 * MS
        request = [(anchor, 2, Kind.RELEASE, 300), (anchor + indicated, 2, Kind.INDICATE, class_id)]
        reply = [(anchor + time, 2, Kind.WRITE, size) for time, size in writes]
        # The server's keep-alive time-out, which no schedule should wait for.
        self.flow([*handshake, *request, *reply, (800 * MS, 2, Kind.FIN, 0)])

    def save(self):
        eventlog.append(self.path, sorted(self.events, key=lambda event: event.time_ns))
        return self.path


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "events.log")


@pytest.fixture
def profile(tmp_path, command):
    def run(*words):
        printed = command("profile", *words, "-o", tmp_path / "site.toml", "--json", "--slack=0ms")
        return schedule.load(tmp_path / "site.toml"), json.JSONDecoder().raw_decode(printed)[0]

    return run


def test_the_papers_percentiles(log, profile):
    for n in range(1, 1000):
        start = n * 100 * US
        pauses = [0, *[MS] * 8, 3 * MS, 3 * MS if n % 2 else 9 * MS]
        log.request(7, [(start + at, PAYLOAD) for at in np.cumsum(pauses)], indicated=n * 10 * US)
    log.request(8, [(MS, 100 * PAYLOAD)])
    site, result = profile(log.save())
    assert site.classes[7] == schedule.Class(delay_ns=99 * MS, cells=13, spacing_ns=3 * MS)
    assert site.default.decide_ns == 9900 * US
    assert (site.first.delay_ns, site.first.cells) == (20 * MS, 11)
    # One sample says little, so the class gets the delay of all classes together.
    assert site.classes[8] == schedule.Class(delay_ns=99 * MS, cells=110, spacing_ns=200 * US)
    assert "a class needs 99, but 8 has 1" in result["warnings"][0]


def test_a_miss_rate_holds_on_new_exchanges(log, profile):
    def draw(seed, count):
        random = np.random.default_rng(seed)
        return random.lognormal(np.log(MS), 1, (count, 3)).cumsum(axis=1).astype(int)

    for indicated, header, body in draw(1, 3000):
        log.request(1, [(header, 200), (body, 20 * PAYLOAD)], indicated)
    site, result = profile(log.save(), "--miss-rate", "4%")
    reply, (indicated, _, body) = site.classes[1], draw(2, 100_000).T
    spare = (reply.cells - 20) * reply.spacing_ns
    missed = ((indicated > site.default.decide_ns) | (body > reply.delay_ns + spare)).mean()
    assert 0.015 < missed < 0.04
    # Handshakes never miss here, and are half of the exchanges.
    assert result["prediction"]["misses"] == pytest.approx(missed / 2, abs=0.01)
    assert result["prediction"]["padding"] == pytest.approx(35 / 30.15 - 1, abs=0.01)


def test_the_classes_of_cluster_are_kept_and_never_shrink(log, profile, tmp_path):
    (tmp_path / "site.toml").write_text("[class.1]\ncells = 500\n[class.2]\ncells = 70\n")
    log.request(1, [(40 * MS, 100)], indicated=30 * MS)
    site, result = profile(log.save(), "--rate", "10mbit")
    assert site.classes[1] == schedule.Class(40 * MS, 500, 1152 * US)
    assert site.classes[2] == schedule.Class(40 * MS, 70, 1152 * US)
    assert "2 has 0" in result["warnings"][0]


@pytest.mark.parametrize(("classes", "expected"), [([1], (20 * MS, 11)), ([], (2 * MS, 4))])
def test_default_has_room_for_a_handshake_unless_it_serves_the_site(
    log, profile, classes, expected
):
    for class_id in [0] * 200 + classes:
        log.request(class_id, [(2 * MS, 100)])
    site, _ = profile(log.save())
    assert (site.default.delay_ns, site.default.cells) == expected


def test_grid_comes_from_a_clients_reactions(log, profile, tmp_path):
    client = Log(tmp_path / "client.log")
    for reaction in (3 * MS, 17 * MS, 600 * MS):
        reply = (50 * MS, 1, Kind.RELEASE, 900)
        request, gives_up = ((50 * MS + reaction + n * 40 * MS, 1) for n in (0, 1))
        steps = [reply, (*request, Kind.WRITE, 9), (*gives_up, Kind.FIN, 0)]
        client.flow([(MS, 0, Kind.WRITE, 9), *steps], 0)
    log.request(1, [(MS, 100)])
    assert profile(log.save(), client.save())[0].grid_ns == 17 * MS


def test_the_load_is_that_which_most_exchanges_met(log, profile):
    """Two bursts of a request each 2 ms, an hour apart, and then a trickle."""
    times = [*range(0, 400, 2), *range(3_600_000, 3_600_400, 2), *range(4_000_000, 4_100_000, 1000)]
    for flow, time in enumerate(times, 1):
        anchor = (1000 + time - flow) * MS  # Log adds a millisecond for each flow
        log.flow([(anchor, 1, Kind.RELEASE, 9), (anchor + 15 * MS, 1, Kind.WRITE, 9)])
        log.events[-1] = log.events[-1]._replace(time_ns=log.events[-2].time_ns + 1)
    site, result = profile(log.save())
    assert site.load == schedule.Load(running=8, interval_ns=2 * MS)
    assert result["load"] == {"running": 8, "interval_ns": 2 * MS}
    assert profile(log.path, "--any-load")[0].load is None


def test_size_classes_hide_distinct_replies_and_last(log, profile):
    sizes = [1000 + 37 * n * n for n in range(40)]
    for size in sizes + [sizes[3]] * 100:
        log.request(abi.size_class(size), [(MS, size + 300)])
    site, result = profile(log.save(), "--min-size", 6)
    *limits, top = site.size_limits()
    assert np.bincount(np.searchsorted(limits, sizes)).min() >= 6 and len(limits) > 4
    assert (limits[-1], top) == (sizes[-1], 4 * sizes[-1])
    assert all(site.capacity(abi.size_class(n)) > n + 2048 for n in site.size_limits())
    assert f"<={limits[0]}" in result["samples"]

    later = Log(log.path.with_name("later.log"))
    for size in (5, 2 * sizes[-1]):
        later.request(abi.size_class(size), [(MS, size + 300)])
    assert profile(later.save())[0].size_limits() == [*limits, top, 8 * sizes[-1]]


def test_a_handshake_does_not_wait_for_a_slow_indicator(log, profile):
    log.request(1, [(90 * MS, 100)], indicated=80 * MS)
    site, _ = profile(log.save())
    assert (site.default.decide_ns, site.first.delay_ns) == (80 * MS, 20 * MS)


def test_torn_dropped_and_restarted_logs(log, profile):
    log.request(1, [(MS, 100)])
    log.save()
    again = Log(log.path)
    again.request(1, [(2 * MS, 100)])
    again.request(2, [(MS, 100), (300 * MS, 100)])
    again.events.append(Event(1000 * MS, 9, 1, 5, 0, Kind.RELEASE, eventlog.SERVER))
    again.events.append(Event(901 * MS + 1, 0, 0, 5, 0, Kind.DROPPED, 0))
    with again.save().open("ab") as file:
        file.write(b"torn")
    _, result = profile(log.path)
    assert result["samples"] == {"first": 3, "1": 2}
    assert "the logs lack 5 events" in result["warnings"][-2]


def test_logs_without_exchanges_are_refused(log, command, tmp_path):
    out = tmp_path / "site.toml"
    assert "no server finished" in command("profile", log.save(), "-o", out, status=2)
    log.flow([(0, 0, Kind.RELEASE, 5)])
    assert "cover has no exchanges" in command("profile", log.save(), "-o", out, status=2)
    assert "not an event log" in command("profile", __file__, "-o", out, status=2)
    assert not out.exists()


REQUEST = (0, 1, Kind.RELEASE, 500)


@pytest.mark.parametrize(
    "steps",
    [
        [(0, 0, Kind.RESET, 0)],
        [REQUEST, (MS, 1, Kind.RESET, 0)],
        [REQUEST, (MS, 1, Kind.WRITE, 10), (2 * MS, 1, Kind.RESET, 0)],
        [
            REQUEST,
            (MS, 1, Kind.WRITE, 10),
            (9 * MS, 2, Kind.RELEASE, 9),
            (9 * MS, 2, Kind.RESET, 0),
        ],
        [REQUEST, (MS, 1, Kind.FIN, 0)],
    ],
    ids=["refused", "unanswered", "cut short", "after a handshake", "closed"],
)
def test_a_log_of_failures_is_refused(log, command, tmp_path, steps):
    for _ in range(50):
        log.flow(steps)
    out = tmp_path / "site.toml"
    assert "fit its failures" in command("profile", log.save(), "-o", out, status=2)
    assert not out.exists()


def test_a_few_resets_are_left_out_and_no_misses_promise_little(log, profile):
    for _ in range(50):
        log.request(1, [(MS, 100)])
    log.flow([REQUEST, (MS, 1, Kind.RESET, 0)])
    log.flow([REQUEST, (MS, 1, Kind.WRITE, 10), (700 * MS, 1, Kind.RESET, 0)])
    _, result = profile(log.save())
    assert result["samples"] == {"first": 51, "1": 50}
    assert "reset 1 exchanges" in result["warnings"][-1]
    predicted = result["prediction"]
    assert predicted["misses"] == 0
    assert (1 - predicted["misses_at_most"]) ** predicted["exchanges"] == pytest.approx(0.05)
