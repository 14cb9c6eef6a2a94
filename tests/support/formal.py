"""Builds the drivers in formal/tie against the real engine, or against one with a bug planted."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
CORE = ROOT / "hypace/core"
TIE = ROOT / "formal/tie"
FOLDERS = ["include", "hypace/core", "hypace/sim", "hypace/linux", "gpace/core", "formal/tie"]
LIBRARIES = ["hypace/sim/libhypace-sim.a", "hypace/core/libhypace.a"]
CC = ["cc", "-std=gnu11", "-O2", "-g", *(f"-I{ROOT / folder}" for folder in FOLDERS)]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"]


class Driver:
    """Compiled once. Each __wrap_ function in its sources replaces the engine's own."""

    def __init__(self, folder, sources):
        subprocess.run([*CC, *WARNINGS, "-c", *sources], cwd=folder, check=True)
        self.objects = [folder / f"{source.stem}.o" for source in sources]
        self.wrapped = set(re.findall(r"__wrap_(\w+)", "".join(s.read_text() for s in sources)))

    def link(self, folder, bug=None):
        """A bug is a file of the engine, a piece of it, and what to put in its place."""
        planted = []
        if bug:
            name, honest, wrong = bug
            source = (CORE / name).read_text()
            assert source.count(honest) == 1, "the engine has changed: plant the bug again"
            (folder / "planted.c").write_text(source.replace(honest, wrong))
            # Its symbols come first, so the library's copy of the file is never linked.
            planted = [f"-I{(CORE / name).parent}", folder / "planted.c"]
        subprocess.run(
            [*CC, *planted, *self.objects, *(ROOT / "build/meson" / name for name in LIBRARIES)]
            + [f"-Wl,--wrap={name}" for name in self.wrapped]
            + ["-lcrypto", "-o", folder / "driver"],
            check=True,
        )
        return folder / "driver"


def tally(output):
    return {name: int(n) for name, n in re.findall(r"^(.+): (\d+)$", output, re.MULTILINE)}
