"""The package has floors, and an import may point only down, or within its own folder."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from pacer.aliases import MOVED
from pacer.lab.checkout import REPOSITORY

PARTS = sorted(path.parent.name for path in REPOSITORY.glob("*/__init__.py"))
FLOORS = [
    ["base", "aliases"],
    ["abi", "indicator"],
    ["config", "web"],
    ["runtime", "service"],
    ["lab"],
    PARTS,
    ["demo"],
    ["commands"],
    ["main", "__init__"],
    ["__main__"],
]
HEIGHT = {name: height for height, names in enumerate(FLOORS) for name in names}
# `pacer simulate` pads traces to the classes that ProfPace would choose.
SIDEWAYS = {("attacks", "profpace")}


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def arrows():
    """Each module's name within the package, and the name of a thing that it imports from it."""
    top = REPOSITORY / "python/pacer"
    files = [(path, top) for path in top.rglob("*.py")]
    files += [(path, REPOSITORY) for part in PARTS for path in (REPOSITORY / part).rglob("*.py")]
    return [
        (words, name.split(".")[1:])
        for path, root in files
        for words in [path.relative_to(root).with_suffix("").parts]
        for name in imports(path, ".".join(["pacer", *words[:-1]]))
        if name.startswith("pacer.")
    ]


def test_arrows_point_down(arrows):
    assert len(arrows) > 300
    assert not [
        (".".join(source), ".".join(target))
        for source, target in arrows
        if source[0] != target[0]
        and (source[0], target[0]) not in SIDEWAYS
        and HEIGHT.get(target[0], len(FLOORS)) >= HEIGHT[source[0]]
    ]


def test_pacer_uses_none_of_its_old_names(arrows):
    assert not [
        (source, target)
        for source, target in arrows
        if {target[0], ".".join(target[:2])} & {*MOVED}
    ]


def test_scripts_import_nothing_from_tests():
    found = subprocess.run(
        ["grep", "-rIlE", r"^\s*(from|import) (support|tests)\b", REPOSITORY / "scripts"],
        capture_output=True,
    )
    assert (found.returncode, found.stdout) == (1, b"")


def test_only_indicating_loads_libpacer():
    script = """
import pacer.config, pacer.runtime.supervisor
loaded = lambda: "libpacer.so" in open("/proc/self/maps").read()
assert not loaded()
assert pacer.indicate and loaded()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
