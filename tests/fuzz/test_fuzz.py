"""A short run of each fuzz target: the same inputs every time, so it fails always or never."""

import re
import subprocess
import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# New inputs to try after the corpus: about a second's worth.
RUNS = {
    "junk": 300,
    "greetings": 300,
    "cells": 300,
    "rings": 300,
    "commands": 300,
    "gpace": 5000,
    "classmap": 10000,
    "frames": 20000,
    "handshake": 1000,
    "events": 200,
    "relay": 200,
}
# Addresses differ between runs, and would reach the mutator as operands of comparisons.
REPEATABLE = ["-seed=1", "-use_cmp=0", "-use_memmem=0", "-reload=0"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(HERE / "corpus.tar.xz") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("target", RUNS)
def test_target(target, corpus, tmp_path):
    seeds = sorted(corpus.glob(f"{target}/*"))
    assert seeds
    # A folder would be read in the order of the file system.
    listing = tmp_path / "seeds"
    listing.write_text(",".join(map(str, seeds)))
    runs = len(seeds) + RUNS[target]
    done = subprocess.run(
        [HERE / "run", target, *REPEATABLE, f"-seed_inputs=@{listing}", f"-runs={runs}"],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert int(re.search(r"number_of_executed_units: *(\d+)", done.stderr)[1]) >= runs
