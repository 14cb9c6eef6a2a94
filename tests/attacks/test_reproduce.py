"""Small versions of the experiments: the attacks work on plain traffic, and fail through Pacer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pacer.lab.data import data_path

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and tcpdump need root")


def reproduce(out, *words):
    """It exits with 0 if every plain run leaks, and no run through Pacer does."""
    command = [sys.executable, "-m", "reproduce", "--small", "--no-control", "--alpha=1e-3"]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}/scripts"}
    subprocess.run([*command, "--jobs=3", "--out", out, *words], env=environment, check=True)
    return {path.stem: json.loads(path.read_text()) for path in out.glob("*.json")}


def test_pages(tmp_path):
    results = reproduce(tmp_path, "pages")
    assert results["pages-unshaped"]["verdict"] == "leak"
    assert results["pages-pacer"]["verdict"] == "no-leak-found"


def test_videos_on_the_path_and_from_next_door(tmp_path):
    data = data_path("videos/longenough.csv").parents[1]
    results = reproduce(tmp_path, "videos", "neighbour", "--data", data)
    for attack in "videos", "neighbour":
        assert results[f"{attack}-unshaped"]["verdict"] == "leak"
        assert results[f"{attack}-pacer"]["verdict"] == "no-leak-found"


def test_only_masked_batches_gather_at_the_boundary(tmp_path):
    on_time = reproduce(tmp_path, "masking")["masking"]["at_boundary"]
    assert on_time["masked"] > on_time["unmasked"] + 0.2
    assert "lateness" in (tmp_path / "masking.svg").read_text()
