"""Simulated defences."""

import csv
import json

import numpy as np
import pytest

from pacer.attacks import defences, formats
from pacer.attacks.defences import Parameters, link, padding, regulator, wtfpad
from pacer.attacks.trace import Dataset, Trace
from pacer.base.units import MS
from support.traces import run, unshaped


def shapes(results):
    return {(each.trace.times.tobytes(), each.trace.sizes.tobytes()) for each in results}


@pytest.mark.parametrize("name", ["cover", "one-exchange"])
def test_pacer_gives_every_trace_one_shape(name):
    _, results = defences.apply(name, unshaped(each=3), Parameters())
    assert len(shapes(results)) == 1
    assert not any(result.departures for result in results)


def test_exchanges_hide_sizes_but_not_their_number():
    def visit(*replies):
        sizes = [size for reply in replies for size in (300, *[-1500] * reply)]
        return Trace.of(np.arange(len(sizes)) * 1e-5, sizes)

    dataset = Dataset.of([("a", visit(3, 90)), ("b", visit(70, 1)), ("c", visit(3, 90, 1))])
    _, results = defences.apply("exchanges", dataset, Parameters())
    assert len(shapes(results[:2])) == 1 and len(shapes(results)) == 2
    assert (results[0].trace.sizes == -1468).sum() > 70 + 90


def test_groups_have_their_own_classes():
    _, results = defences.apply("one-exchange", unshaped(each=2), Parameters(min_size=2))
    assert len(shapes(results)) == 2


def test_a_burst_shows_only_its_steps():
    quick, slow = (Trace.of([0, end], [300, -1500]) for end in (0.01, 0.9))
    dataset = Dataset.of([("a", quick), ("b", Trace.of([0, 0.2], [900, -900])), ("c", slow)])
    given = Parameters(down=10**6, up=10**6, burst_ns=1000 * MS)
    _, results = defences.apply("burst", dataset, given)
    assert len(shapes(results[:2])) == 1 and results[0].departures == 0
    assert results[2].departures > 0 and 1.8 < results[2].cost / results[0].cost < 2.2


def test_tamaraw_by_hand():
    # Three cells wait at 0.1 s, and take the slots at 0.108, 0.120 and 0.132 s.
    result = padding.tamaraw(Trace.of([0, 0.1, 0.1, 0.1], [500, -500, -500, -500]), 500)
    assert result.finished == pytest.approx(0.132)
    np.testing.assert_allclose(result.trace.way(-1).times, np.arange(100) * 0.012)
    np.testing.assert_allclose(result.trace.way(1).times, np.arange(100) * 0.04)
    assert len(padding.tamaraw(Trace.of([0] * 101, [-500] * 101), 500).trace.way(-1)) == 200


def test_front_adds_early_dummies_and_moves_nothing():
    trace = Trace.of(np.linspace(0, 60, 50), [100, -100] * 25)
    result = padding.front(trace, 500, np.random.default_rng(0)).trace
    dummies = np.abs(result.sizes) == 500
    assert np.array_equal(result.times[~dummies], trace.times)
    assert 0 < dummies.sum() <= 3400 and np.median(result.times[dummies]) < 20


def test_regulator_by_hand():
    # With no dummies, 300 cells that wait at 0 s leave at a rate that halves each second.
    trace = Trace.of([0] * 301, [500] + [-500] * 300)
    rng, given = np.random.default_rng(0), {"rate": 100, "decay": 0.5, "budget": 0, "ratio": 4}
    result = regulator.regulator(trace, 500, rng, threshold=1000, **given).trace
    down = result.way(-1).times
    np.testing.assert_allclose(np.diff(down), 1 / np.maximum(100 * 0.5 ** down[:-1], 1), atol=1e-6)
    assert len(down) == 300 and np.array_equal(result.way(1).times, down[::4])
    # A long queue starts a new surge, which brings the rate back.
    assert regulator.regulator(trace, 500, rng, threshold=1, **given).finished < 4 < down[-1]


def test_regulator_pads_within_its_budget_and_caps_an_uploads_delay():
    trace = Trace.of([0] * 11 + [30, 40], [500] + [-500] * 11 + [500])
    result = regulator.regulator(trace, 500, np.random.default_rng(0), budget=50, cap=2)
    assert 11 < len(result.trace.way(-1)) <= 61 and result.finished == 42


def test_wtfpad_fills_silences_and_moves_nothing():
    times = np.concatenate([start + np.arange(50) * 1e-6 for start in range(0, 20, 2)])
    trace, rng = Trace.of(times, [100, -100] * 250), np.random.default_rng(0)
    result = wtfpad.wtfpad(trace, 500, rng).trace
    dummies = np.abs(result.sizes) == 500
    assert np.array_equal(result.times[~dummies], trace.times)
    assert np.mean(result.times[dummies] % 2 > 1e-4) > 0.95
    assert np.median(np.diff(result.way(-1).times).clip(0.01)) < 0.2 and dummies.sum() > 200
    assert len(wtfpad.wtfpad(trace, 500, rng, rest_up=1, rest_down=1).trace) == len(trace)


def test_dummies_delay_real_packets_at_a_bottleneck():
    sent = defences.Defended.of(Trace.of([0, 0, 0, 0.001, 1], [1000] + [-1000] * 4), 0.001)
    result = link.through(sent, 800_000)
    np.testing.assert_allclose(result.trace.way(-1).times, [0, 0.01, 0.02, 1])
    assert result.finished == pytest.approx(0.03)


def test_a_bottleneck_holds_pacer_back():
    dataset = Dataset.of([("a", Trace.of([0] * 201, [300] + [-1500] * 200))])
    free, held = (
        defences.apply("cover,down=20mbit,up=1mbit", dataset, Parameters(bottleneck=rate))[1][0]
        for rate in (None, 2_000_000)
    )
    assert free.finished < 0.5 and 1.2 < held.finished < 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tamaraw,speed=1", "its parameters are up, down, multiple"),
        ("tamaraw,multiple=1.5", "multiple is wrong"),
        ("regulator,decay=2", "choose from 0 to 1"),
        ("wtfpad,stretch=nan", "stretch is nan"),
        ("cover,down=fast", "down is wrong"),
        ("tamarow", "unknown defence"),
    ],
)
def test_a_bad_defence_is_refused_before_traces_are_read(capsys, spec, message):
    status, _, errors = run(capsys, "simulate", "nowhere", "--defence", spec)
    assert status == 2 and message in errors


def test_parameters_and_a_users_own_defence(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from pacer.attacks.trace import Trace\n"
        "def echo(trace, cell, rng, copies=1):\n"
        "    return Trace.of(trace.times.repeat(1 + copies), trace.sizes.repeat(1 + copies))\n"
    )
    formats.save(unshaped(each=2), tmp_path / "in", "wang")
    specs = f"{tmp_path}/mine.py:echo,copies=3", "tamaraw,multiple=1000", "cover,down=3mbit"
    words = [f"--defence={spec}" for spec in specs]
    rows = run(capsys, "simulate", tmp_path / "in", "--json", *words, "-o", tmp_path / "out")[1]
    assert rows["defences"][0]["bandwidth_overhead"] == 3
    assert set(map(len, formats.load(tmp_path / "out" / specs[1]).traces)) == {2000}
    assert rows["defences"][2]["setting"].startswith("3mbit down")


def test_an_audit_of_the_saved_traces_agrees(tmp_path, capsys):
    formats.save(unshaped(labels=12, each=12), tmp_path / "in", "wang")
    words = "--seed=3", "--json", "--save", tmp_path / "run"
    spec, out = "front,longest=1,shortest=0.1", tmp_path / "out"
    result = run(capsys, "simulate", tmp_path / "in", "--defence", spec, "-o", out, *words)[1]
    audited = run(capsys, "audit", out / spec, "--no-shuffle", *words)[1]
    assert 0 < result["defences"][0]["accuracy"] == audited["accuracy"] < 1
    assert len(list((tmp_path / "run").glob("kfp-????????????????"))) == 1


def test_the_table(tmp_path, capsys):
    formats.save(unshaped(each=10), tmp_path / "in", "pcap")
    words = "--json", "-o", tmp_path / "out", "--report", tmp_path / "r.html"
    status, result, _ = run(capsys, "simulate", tmp_path / "in", *words)
    rows = {row["defence"]: row for row in result["defences"]}
    assert status == 0 and list(rows) == list(defences.NOTES)
    assert (rows["none"]["verdict"], rows["none"]["bandwidth_overhead"]) == ("leak", 0)
    for name in "cover", "one-exchange":
        assert (rows[name]["verdict"], rows[name]["accuracy"]) == ("no-leak-found", 0.25)
        assert rows[name]["bandwidth_overhead"] > 0 and rows[name]["approximation"]
    assert len(formats.load(tmp_path / "out" / "burst")) == 40
    assert json.loads((tmp_path / "r.json").read_text()) == result
    listed = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert {row["defence"]: float(row["accuracy"]) for row in listed} == {
        name: row["accuracy"] for name, row in rows.items()
    }
    assert "<img" in (tmp_path / "r.html").read_text()
