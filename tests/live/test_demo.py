"""`pacer demo`, from the checkout and as users install it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pacer.base.errors import EXIT_DONE, EXIT_INCONCLUSIVE
from pacer.lab.traffic import noise
from pacer.lab.tunnel import pacer

CHECKOUT = Path(__file__).parents[2]


def assert_ran(done, files):
    counts = re.findall(r"(\d+) full cells down, (\d+) up", done.stdout)
    assert len(counts) == files, done.stdout + done.stderr
    # On a machine that stalls four times running, it says so and draws no conclusion.
    assert done.returncode in (EXIT_DONE, EXIT_INCONCLUSIVE), done.stdout
    assert (len(set(counts)) == 1) == (done.returncode == EXIT_DONE)


def test_a_site_of_ones_own(tmp_path):
    (tmp_path / "a b").mkdir()
    for name, size in (("a b/é?#.html", 10), ("\x1b[2J\udcff", 70_000), ("huge", 2 << 20)):
        (tmp_path / name).write_bytes(noise(size))
    done = pacer("demo", "--site", tmp_path)
    assert_ran(done, 2)
    assert "a b/é?#.html" in done.stdout and "\x1b" not in done.stdout


SMALL_NEEDS = "charset-normalizer", "tomlkit"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_pacer(tmp_path, source):
    # None of the checkout's tools may help.
    path = [part for part in os.environ["PATH"].split(":") if not part.startswith(sys.prefix + "/")]
    environment = os.environ | {"PATH": ":".join(path), "PYTHONPATH": ""}

    def run(*words, check=True):
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = sys.executable, "-m", "pip", "--python", "venv/bin/python"
    if source == "git":
        run(*pip, "install", "--no-compile", f"git+file://{CHECKOUT}")
    else:
        run(*pip, "wheel", "--no-deps", CHECKOUT)
        # With no NumPy, as in a small VM.
        run(*pip, "install", "--no-deps", *tmp_path.glob("*.whl"), *SMALL_NEEDS)
    assert_ran(run("venv/bin/pacer", "demo", check=False), 4)
