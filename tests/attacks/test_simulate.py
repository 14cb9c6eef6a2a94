"""Simulated defences."""

import numpy as np
import pytest

from pacer.attacks import defences, formats
from pacer.attacks.defences import Parameters, padding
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


def test_the_table(tmp_path, capsys):
    formats.save(unshaped(each=10), tmp_path / "in", "pcap")
    status, result, _ = run(capsys, "simulate", tmp_path / "in", "--json", "-o", tmp_path / "out")
    rows = {row["defence"]: row for row in result["defences"]}
    assert status == 0 and list(rows) == list(defences.NOTES)
    assert (rows["none"]["verdict"], rows["none"]["bandwidth_overhead"]) == ("leak", 0)
    for name in "cover", "one-exchange":
        assert (rows[name]["verdict"], rows[name]["accuracy"]) == ("no-leak-found", 0.25)
        assert rows[name]["bandwidth_overhead"] > 0 and rows[name]["approximation"]
    assert len(formats.load(tmp_path / "out" / "burst")) == 40
