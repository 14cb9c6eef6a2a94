"""The audit finds what is planted, and nothing where nothing is."""

import itertools

import numpy as np
import pytest
from scipy import stats

from pacer.attacks import classify, formats, ranktests
from pacer.attacks.audit import audit
from pacer.attacks.models import Settings
from pacer.attacks.trace import UNMONITORED, Dataset, Trace
from support.traces import CELL, JITTER, run, shaped, unshaped


def one_more_cell(times, sizes, rng):
    return np.append(times, times[-1] + 1e-3), np.append(sizes, -CELL)


def one_cell_late(times, sizes, rng, by=30e-6):
    times[40] += by
    return times, sizes


def one_cell_larger(times, sizes, rng):
    sizes[40] -= 1
    return times, sizes


def early_release(times, sizes, rng):
    """The client sees the reply a grid step early, and so asks again sooner."""
    times[2:4] -= 5e-4
    return times, sizes


def sometimes_one_more(times, sizes, rng):
    return one_more_cell(times, sizes, rng) if rng.random() < 0.4 else (times, sizes)


def any_cell_late(times, sizes, rng):
    times[rng.integers(5, 76)] += 30e-6
    return times, sizes


@pytest.mark.parametrize(
    ("plant", "jitter", "features"),
    [
        (one_more_cell, JITTER, {"packets down", "bytes down", "time of the last packet down"}),
        (one_cell_late, JITTER, {"time of packet 37 down", "gap before packet 37 down"}),
        (one_cell_late, 0, {"time of packet 37 down"}),
        (one_cell_larger, JITTER, {"size of packet 37 down"}),
        (early_release, JITTER, {"time of packet 3 up"}),
        (sometimes_one_more, JITTER, {"packets down"}),
        (any_cell_late, 0, {"largest error in the gaps of packets down"}),
    ],
)
def test_planted_leak_is_found_and_named_without_a_classifier(plant, jitter, features):
    result = audit(shaped(plant=plant, jitter=jitter), [])
    assert result.verdict == "leak"
    assert features <= {leak.feature for leak in result.leaks if leak.label == "page1"}


def stalled(seed, plant=None):
    """As on a busy host: batches slip by whole epochs, acknowledgements vary, and cells repeat."""
    rng = np.random.default_rng(seed)
    pairs = []
    for label, trace in shaped(seed, plant=plant).items():
        times = trace.times + np.cumsum(rng.random(len(trace)) < 0.4) * 1e-3
        acks, extra = rng.choice(times[4:], rng.integers(20)), 4 * rng.poisson(1)
        times = np.concatenate([times, acks, times[-1] + 1e-3 * np.arange(1, extra + 1)])
        sizes = [*trace.sizes, *[-156] * len(acks), *[-CELL] * extra]
        pairs.append((label, Trace.of(times, sizes)))
    return Dataset.of(pairs)


@pytest.mark.parametrize(
    ("plant", "feature"),
    [
        (one_more_cell, "full packets down"),
        (one_cell_late, "offset from the beat of full packet 37 down"),
    ],
)
def test_planted_leak_shows_through_stalls(plant, feature):
    assert feature in {leak.feature for leak in audit(stalled(0, plant), []).leaks}


def test_stalls_alone_are_no_leak():
    assert sum(audit(stalled(seed), []).verdict == "leak" for seed in range(30)) <= 1


def test_identical_shapes_rarely_raise_an_alarm():
    verdicts = [
        audit(shaped(seed, each=15), settings=Settings(seed), control=False).verdict
        for seed in range(100)
    ]
    print(f"{verdicts.count('leak')} of 100 gave leak")
    assert verdicts.count("leak") <= 3
    assert "inconclusive" not in verdicts


def test_exactly_equal_traces_are_cleared():
    result = audit(shaped(jitter=0, each=10))
    assert result.verdict == "no-leak-found"
    assert result.best.score.accuracy == result.best.chance == 0.25


@pytest.mark.parametrize("dataset", [shaped(each=3), unshaped(labels=20, each=3), shaped(each=8)])
def test_few_traces_are_inconclusive(dataset):
    result = audit(dataset)
    assert result.verdict == "inconclusive"
    assert "every label needs 10" in result.reasons[0]


def test_a_small_label_hides_no_leak_among_the_others():
    dataset = Dataset.of([*unshaped().items(), ("rare", shaped().traces[0])])
    assert audit(dataset, []).verdict == "leak"


def test_the_smallest_effect_is_about_right():
    effect = audit(shaped(), []).smallest_effect.seconds
    assert effect < 30e-6

    def found(by):
        plants = (shaped(s, plant=lambda *cell: one_cell_late(*cell, by)) for s in range(12))
        return sum(audit(dataset, []).verdict == "leak" for dataset in plants)

    assert found(effect) >= 8
    assert found(effect / 3) <= 3


def test_rank_p_values_match_scipy():
    table = np.random.default_rng(0).normal(size=(31, 8))
    table[:12] += np.arange(8) / 2
    labels = np.array([0] * 12 + [1] * 19)
    ours = ranktests.rank_test(table, labels, np.random.default_rng(0))
    theirs = stats.mannwhitneyu(table[:12], table[12:], method="exact").pvalue
    np.testing.assert_allclose(ours, [theirs, theirs])


def test_accuracy_p_value_matches_a_count_of_all_deals():
    truth, guesses = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 1, 1, 2, 0])
    deals = [(np.array(deal) == guesses).sum() for deal in itertools.permutations(truth)]
    assert classify.score(truth, guesses).p_value == pytest.approx(np.mean(np.array(deals) >= 5))


@pytest.mark.parametrize(("classes", "hits"), [(2, 360), (20, 60), (200, 14)])
def test_accuracy_p_value_of_large_sets_errs_on_the_safe_side(classes, hits):
    truth = np.arange(604) % classes
    guesses = np.where(np.arange(604) < hits, truth, (truth + 1) % classes)
    exact = classify._exact_tail(truth, guesses, hits)
    assert exact <= classify.score(truth, guesses).p_value < 10 * exact


def test_training_never_sees_a_test_trace():
    seen = []

    class Spy:
        def __init__(self, settings):
            seen.append(set())

        def fit(self, traces, labels):
            seen[-1].update(map(id, traces))

        def predict(self, traces):
            assert not seen[-1] & set(map(id, traces))
            assert len(seen[-1]) + len(traces) == 80
            return np.ones((len(traces), 4))

    classify.classify(unshaped(), "spy", Spy, Settings())
    assert len(seen) == 2


def test_open_world_precision_and_recall():
    odds = np.array([[0.95, 0, 0.05], [0.6, 0.4, 0], [0, 0.1, 0.9], [0.8, 0, 0.2], [0, 0, 1]])
    points = classify.open_world(np.array([0, 1, 1, 2, 2]), odds, unmonitored=2)
    assert (points[0].precision, points[0].recall) == (1 / 3, 1 / 3)
    assert points[0].false_positive_rate == 0.5
    assert (points[-1].precision, points[-1].false_positive_rate) == (1, 0)


@pytest.mark.parametrize(
    ("dataset", "status", "verdict"),
    [(unshaped(), 1, "leak"), (shaped(), 0, "no-leak-found"), (shaped(each=3), 3, "inconclusive")],
)
def test_command_is_repeatable(tmp_path, capsys, dataset, status, verdict):
    formats.save(dataset, tmp_path / "set", "pcap")
    first = run(capsys, "audit", tmp_path / "set", "--json", "--report", tmp_path / "r.html")
    assert (first[0], first[1]["verdict"]) == (status, verdict)
    assert run(capsys, "audit", tmp_path / "set", "--json") == first
    assert f"Verdict: {verdict}" in (tmp_path / "r.html").read_text()


def test_unmonitored_traces_add_the_open_world(tmp_path, capsys):
    others = [(UNMONITORED, trace) for trace in unshaped(labels=34, each=1).traces[4:]]
    formats.save(Dataset.of([*unshaped().items(), *others]), tmp_path / "set", "wang")
    _, result, _ = run(capsys, "audit", tmp_path / "set", "--json")
    point = result["classifiers"][0]["open_world"][2]
    assert point["precision"] > 0.9 and point["recall"] > 0.9


def test_a_model_from_the_users_file(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "class Length:\n"
        "    def __init__(self, settings): pass\n"
        "    def fit(self, traces, labels):\n"
        "        lengths = np.array([len(trace) for trace in traces])\n"
        "        self.means = np.bincount(labels, lengths) / np.bincount(labels)\n"
        "    def predict(self, traces):\n"
        "        return [np.exp(-abs(self.means - len(trace))) for trace in traces]\n"
    )
    formats.save(unshaped(), tmp_path / "set.npz", "wflib")
    model = f"{tmp_path}/mine.py:Length"
    _, result, _ = run(capsys, "audit", tmp_path / "set.npz", "--json", "--model", model)
    assert result["model"] == model and result["accuracy"] > 0.6
    status, _, errors = run(capsys, "audit", tmp_path / "set.npz", "--model", model + "y")
    assert status == 2 and "mine.py defines no Lengthy" in errors
