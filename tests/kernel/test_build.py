"""The module's source, under sparse and under DKMS. `make modules` has built it with W=1."""

import os
import subprocess
from pathlib import Path

import pytest

from vm import Kernel

TOP = Path(__file__).parents[2]
# As from a shell, and not from the make that runs the tests.
ENVIRONMENT = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}

pytestmark = pytest.mark.timeout(1800)


def run(*words):
    result = subprocess.run(
        words, cwd=TOP, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_sparse(series):
    folder = TOP / f"build/module-{series}"
    output = run(
        "make", "-j2", "-C", Kernel(series).build, f"M={folder}", "W=1", "KCFLAGS=-Werror", "C=2"
    )
    assert output.count("CHECK") >= len(list(folder.glob("core/*.c"))) + 6, output
    assert not [line for line in output.splitlines() if "warning" in line or "error" in line]


def test_dkms(series, tmp_path):
    kernel = Kernel(series)
    run("make", "install-module", f"DESTDIR={tmp_path}")
    [source] = (tmp_path / "usr/src").iterdir()
    version = source.name.removeprefix("gpace-")
    (tmp_path / "dkms").mkdir()
    run(
        *("dkms", "build", f"gpace/{version}", "-k", kernel.release),
        *("--kernelsourcedir", kernel.build.resolve(), "--sourcetree", source.parent),
        *("--dkmstree", tmp_path / "dkms"),
    )
    [built] = (tmp_path / "dkms/gpace" / version / kernel.release).rglob("gpace.ko*")
    assert run("modinfo", "-F", "vermagic", built).split()[0] == kernel.release
    assert run("modinfo", "-F", "version", built).strip() == version
    assert "gpace-control" in (tmp_path / "etc/udev/rules.d/60-gpace.rules").read_text()
