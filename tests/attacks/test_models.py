"""The classifiers are strong enough that their failure means something."""

import pickle

import numpy as np
import pytest

from pacer.attacks import formats, models
from pacer.attacks.classify import classify
from pacer.lab.data import data_path
from support.traces import run, unshaped


def test_the_forest_recognises_tor_page_loads():
    dataset = formats.load(data_path("traces/wang14_20x90.tar.xz"))
    result = classify(dataset, "kfp", models.find("kfp"), models.Settings())
    assert result.score.accuracy >= 0.9
    assert result.shuffled.interval[0] <= result.chance == 0.05


@pytest.mark.parametrize("name", models.NETWORKS)
def test_each_network_learns(name):
    pytest.importorskip("tensorflow")
    settings = models.Settings(epochs={"rf": 20, "varcnn": 4}.get(name, 10), window=0.02)
    result = classify(unshaped(each=22, labels=4), name, models.find(name), settings, control=False)
    assert result.score.p_value < 1e-3


def test_an_interrupted_network_resumes_to_the_same_scores(tmp_path, monkeypatch):
    network = pytest.importorskip("pacer.attacks.models.network")
    monkeypatch.setattr(network, "CHECKPOINT_SECONDS", 0)
    dataset, epochs = unshaped(labels=2, each=8), []

    def train(folder, stop=None):
        def counted(numbers, *_):
            for number in numbers:
                if number == stop:
                    raise KeyboardInterrupt
                epochs.append(number)
                yield number

        monkeypatch.setattr(network, "progress", counted)
        settings = models.Settings(epochs=3, folder=tmp_path / folder)
        return classify(dataset, "cnn", models.find("cnn"), settings, control=False).scores[1]

    whole = train("whole")
    with pytest.raises(KeyboardInterrupt):
        train("parts", stop=2)
    np.testing.assert_allclose(train("parts"), whole, atol=1e-6)
    assert epochs == [0, 1, 2] * 2
    (saved,) = tmp_path.glob("parts/*/model.pickle")
    assert pickle.loads(saved.read_bytes()).predict(dataset.traces).shape == (16, 2)


def test_without_tensorflow_a_network_says_what_to_install(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(models.importlib.util, "find_spec", lambda name: None)
    status, _, errors = run(capsys, "audit", tmp_path, "--model", "df")
    assert status == 2 and "pip install '.[tensorflow]'" in errors
