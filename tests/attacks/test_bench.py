"""Splits, measures, saved runs and multi-tab sets, on traces whose answers are known."""

import csv
import pickle

import numpy as np
import pytest
from scipy import integrate, stats

from pacer.attacks import formats, measures, multitab, splits
from pacer.attacks.audit import audit
from pacer.attacks.trace import UNMONITORED, Dataset, Trace
from support.traces import run, shaped, unshaped

# It notes each training, and is interrupted in the one that the file `stop` numbers.
LOGGING_MODEL = """
import sys
from pathlib import Path
import numpy as np

class Length:
    def __init__(self, settings): pass
    def fit(self, traces, labels):
        print("fit", file=sys.stderr)
        with (log := Path(__file__).with_name("fits")).open("a") as file:
            file.write(".")
        if log.with_name(f"stop{len(log.read_text())}").exists():
            raise KeyboardInterrupt
        self.means = np.bincount(labels, list(map(len, traces))) / np.bincount(labels)
    def predict(self, traces):
        return [1 / (1 + abs(self.means - len(trace))) for trace in traces]
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "mine.py").write_text(LOGGING_MODEL)
    return f"--model={tmp_path}/mine.py:Length"


def saved(path, dataset):
    formats.save(dataset, path, "wang")
    return path


def test_folds_test_each_trace_once_and_each_label_evenly():
    dataset = unshaped(each=11)
    folds = splits.of(dataset, 5, np.random.default_rng(0))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(44))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(44))
        assert set(np.bincount(dataset.labels[test])) <= {2, 3}


def test_folds_from_the_command(tmp_path, capsys, model):
    source = saved(tmp_path / "set", unshaped(each=10))
    (result,) = run(capsys, "audit", source, model, "--folds=5", "--json")[1]["classifiers"]
    assert (result["tested"], result["trained"], len(result["folds"])) == (40, 32, 5)
    assert np.mean(result["folds"]) == pytest.approx(result["score"]["accuracy"])
    status, _, errors = run(capsys, "audit", source, model, "--folds=11")
    assert status == 2 and "has only 10 traces" in errors


def test_training_on_one_condition_and_testing_on_another(tmp_path, capsys, model):
    first, second = unshaped(labels=2), unshaped(seed=1, labels=2, each=12)
    swapped = Dataset(second.traces, 1 - second.labels, second.names)
    words = "audit", saved(tmp_path / "first", first), model, "--json", "--test"
    for name, dataset, accuracy in ("same", second, 1), ("swapped", swapped, 0):
        (result,) = run(capsys, *words, saved(tmp_path / name, dataset))[1]["classifiers"]
        assert (result["trained"], result["tested"]) == (40, 24)
        assert result["score"]["accuracy"] == accuracy
    status, _, errors = run(capsys, *words, saved(tmp_path / "more", unshaped(labels=3)))
    assert status == 2 and "more/page2-" in errors and "no traces for training" in errors


def test_no_result_depends_on_the_order_of_the_files():
    dataset = shaped(labels=2, each=12)
    shuffled = dataset.select(np.random.default_rng(0).permutation(len(dataset)))
    assert audit(dataset, control=False) == audit(shuffled, control=False)


def test_measures_by_hand():
    odds = np.array([[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.2, 0.7, 0.1], [0.5, 0.3, 0.2]])
    found = measures.of(np.array([0, 0, 1, 2]), odds, "abc", None)
    assert found.top == {1: 0.5, 2: 0.75}
    assert [each.f1 for each in found.by_label] == pytest.approx([1 / 2, 2 / 3, 0])
    assert found.f1 == pytest.approx(7 / 18)
    pairs = [("".join(pair.labels), pair.accuracy) for pair in found.easiest_pairs]
    assert pairs == [("ab", 0.75), ("ac", 0.5), ("bc", 0.5)]


def test_the_curve_trades_recall_for_precision():
    odds = np.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.4, 0.6]])
    curve = measures.of(np.array([0, 1, 0, 1]), odds, ["a", UNMONITORED], 1).curve
    assert [(p.precision, p.recall) for p in curve[1:]] == [(2 / 3, 1), (1 / 2, 1 / 2), (1, 1 / 2)]


def replies(sizes_by_label):
    return Dataset.of(
        (str(label), Trace.of([0, 0.1], [100, -round(size)]))
        for label, sizes in enumerate(sizes_by_label)
        for size in sizes
    )


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_leakage_of_labels_in_groups_that_look_alike(groups):
    dataset = replies([[1000 + label % groups] * 60 for label in range(8)])
    found = audit(dataset, control=False, leakage=True).leakage
    bits, error = np.log2(groups), 1 - groups / 8
    assert found.label_bits == pytest.approx(3)
    assert found.bits == pytest.approx(bits, abs=0.05) and bits - 1e-6 <= found.bits_at_most
    assert found.best_feature_bits == pytest.approx(bits, abs=0.1)
    assert error / 2 <= found.least_error <= error


def test_leakage_of_two_normal_sizes():
    sizes = np.random.default_rng(0).normal([[20_000], [22_000]], 1000, (2, 500))
    found = audit(replies(sizes), control=False, leakage=True).leakage
    doubt = integrate.quad(lambda x: stats.norm.pdf(x, 1) * np.log2(1 + np.exp(-2 * x)), -9, 9)[0]
    bits, error = 1 - doubt, stats.norm.cdf(-1)
    assert found.best_feature_bits == pytest.approx(bits, abs=0.06)
    assert bits / 2 < found.bits < bits + 0.03 < found.bits_at_most
    assert error / 2 < found.least_error < error


def test_a_run_resumes_and_repeats_nothing(tmp_path, capsys, model):
    words = "audit", saved(tmp_path / "set", unshaped()), model, "--folds=4", "--no-shuffle"
    whole = run(capsys, *words, "--json")
    assert whole[2].index("statistical tests find a leak") < whole[2].index("fit\n")

    def fits(*more):
        return run(capsys, *words, "--save", tmp_path / "run", *more)[2].count("fit\n")

    (tmp_path / "stop7").touch()
    assert [fits(), fits(), fits()] == [3, 2, 0]
    assert run(capsys, *words, "--json", "--save", tmp_path / "run")[1] == whole[1]
    assert fits("--seed=1") == 4
    (tmp_path / "mine.py").write_text(LOGGING_MODEL + "# changed")
    assert fits() == 4


def test_the_model_and_each_traces_scores_are_saved(tmp_path, capsys):
    source = saved(tmp_path / "set", unshaped(each=10))
    run(capsys, "audit", source, "--no-shuffle", "--save", tmp_path / "run")
    (folder,) = (tmp_path / "run").iterdir()
    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    assert len(rows) == 12 and all(row["label"] in row["trace"] for row in rows)
    model = pickle.loads((folder / "model.pickle").read_bytes())
    (odds,) = model.predict(formats.load(source / rows[0]["trace"]).traces)
    assert odds == pytest.approx([float(rows[0][f"page{n}"]) for n in range(4)])


def test_limit_counts_what_it_leaves(tmp_path):
    dataset = formats.load(saved(tmp_path / "set", unshaped()), limit=3)
    assert dataset.counts.tolist() == [3] * 4 and dataset.left_out.listed()[0].count == 68


def test_multi_tab_scores_by_hand():
    truth = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]], bool)
    odds = np.array([[0.5, 0.4, 0.1], [0.3, 0.5, 0.2], [0.4, 0.1, 0.5]])
    result = multitab.score("model", truth, odds, "abc")
    assert result.precision_at == pytest.approx({1: 1, 2: 5 / 6})
    assert result.mean_precision_at[2] == pytest.approx(11 / 12)
    scores = [(each.auc, each.precision, each.recall) for each in result.by_label]
    assert scores == [(1, 2 / 3, 1), (1, 1, 1), (1, 1, 1 / 2)]


@pytest.mark.parametrize(("honest", "status"), [(True, 1), (False, 3)])
def test_a_multi_tab_set(tmp_path, capsys, honest, status):
    rng, pages = np.random.default_rng(0), unshaped(labels=5, each=1).traces
    rows, tabs = np.zeros((120, 400)), np.zeros((120, 5), int)
    for row, marks in zip(rows, tabs, strict=True):
        marks[chosen := rng.permutation(5)[:2]] = 1
        both = [
            np.sign(pages[n].sizes) * (pages[n].times + rng.uniform(0.01, 0.03)) for n in chosen
        ]
        merged = sorted(np.concatenate(both), key=abs)
        row[: len(merged)] = merged
    np.savez(source := tmp_path / "tabs.npz", X=rows, y=tabs if honest else rng.permutation(tabs))
    found, result, _ = run(capsys, "audit", source, "--json")
    (scores,) = result["classifiers"]
    assert found == status and [each["label"] for each in scores["by_label"]] == list("01234")
    assert (scores["precision_at"]["2"] > 0.9) == honest
    assert "precision at 2" in run(capsys, "audit", source)[1]
    assert "multi-tab" in run(capsys, "simulate", source)[2]
