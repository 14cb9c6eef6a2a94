"""`pacer demo`, from the checkout and as users install it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pacer.base.errors import EXIT_DONE, EXIT_FAILED, EXIT_INCONCLUSIVE
from pacer.demo import measure
from pacer.lab.traffic import noise
from pacer.main import main

CHECKOUT = Path(__file__).parents[2]


def assert_ran(status, said, files):
    counts = re.findall(r"(\d+) full cells down, (\d+) up", said)
    assert len(counts) == files, said
    # Cells may differ only where Pacer has counted a stall, and the demo must then say so.
    assert status == (EXIT_DONE if len(set(counts)) == 1 else EXIT_INCONCLUSIVE), said


@pytest.fixture
def demo(tmp_path, monkeypatch, capsys):
    """Runs it on a site with awkward names. Each file is fetched once, whatever happens."""
    monkeypatch.setattr(measure, "ATTEMPTS", 1)
    (tmp_path / "a b").mkdir()
    for name, size in (("a b/é?#.html", 10), ("\x1b[2J\udcff", 70_000), ("huge", 2 << 20)):
        (tmp_path / name).write_bytes(noise(size))
    return lambda: (main(["demo", "--site", str(tmp_path)]), capsys.readouterr().out)


def test_a_site_of_ones_own(demo):
    status, said = demo()
    assert_ran(status, said, 2)
    assert "a b/é?#.html" in said and "\x1b" not in said


def test_a_leak_is_not_blamed_on_a_busy_machine(demo, monkeypatch):
    monkeypatch.setattr(measure, "HEADER_BYTES", -30_000)  # so that the class is too small
    status, said = demo()
    assert status == EXIT_FAILED and "overflows" in said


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
    shown = run("venv/bin/pacer", "demo", check=False)
    assert_ran(shown.returncode, shown.stdout + shown.stderr, 4)
