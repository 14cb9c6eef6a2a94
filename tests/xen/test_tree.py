"""What HyPace does to a provider's source tree, and how much it adds."""

import re
import shutil
import subprocess

import pytest

from vm import fetch
from xen.rig import BUILD

HERE = BUILD.parent / "hypace/xen"
MOST_LINES, PAPER_BYTES = 11_000, 20 * 10**6
COMMENT = re.compile(r"/\*.*?\*/|// .*?$", re.DOTALL | re.MULTILINE)


def apply(*words):
    return subprocess.run([HERE / "apply", *words], capture_output=True, text=True)


def contents(tree):
    return {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}


def patch_lines():
    return [line for p in HERE.glob("patches/*") for line in p.read_text().splitlines()]


@pytest.fixture
def tree(tmp_path):
    """Those of Xen's files that `apply` looks at."""
    patched = [line[6:] for line in patch_lines() if line.startswith("--- a/")]
    for name in ("xen/Makefile", *patched):
        if (source := fetch("xen-source") / name).exists():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, tmp_path / name)
    return tmp_path


def test_apply_can_be_repeated_and_reverted(tree):
    before = contents(tree)
    assert apply(tree).returncode == 0
    once = contents(tree)
    for source in (HERE.parent / "core").rglob("*.[ch]"):
        assert once[tree / "xen/arch/x86/hypace" / source.relative_to(HERE.parent)] == (
            source.read_bytes()
        )
    assert apply(tree).returncode == 0 and contents(tree) == once
    assert apply("--revert", tree).returncode == 0 and contents(tree) == before


def test_a_patch_that_does_not_fit_changes_nothing(tree):
    (tree / "xen/arch/x86/domctl.c").write_text("/* The provider's own. */\n")
    before = contents(tree)
    result = apply(tree)
    assert result.returncode == 1 and "0004" in result.stderr
    assert contents(tree) == before


def test_hypace_keeps_to_its_stated_size(tree):
    apply(tree)
    sources = (tree / "xen/arch/x86/hypace").rglob("*.[ch]")
    code = COMMENT.sub("", "".join(source.read_text() for source in sources))
    lines = sum(bool(line.strip()) for line in code.splitlines())
    hooks = sum(line[:1] == "+" and line[:3] != "+++" for line in patch_lines())

    sizes = subprocess.check_output(["size", BUILD / "xen/hypace.o"], text=True)
    image = int(sizes.splitlines()[1].split()[3])
    options = (tree / "xen/arch/x86/hypace/options.config").read_text()
    heap = int(options.partition("CONFIG_HYPACE_HEAP_MB=")[2].split()[0]) << 20
    memory = image + (2 << 20) + heap  # with the NIC's buffers
    print(f"\n{lines} lines of code, {hooks} of hooks; {image} bytes of image, {memory} in all")
    assert lines + hooks < MOST_LINES
    assert memory < PAPER_BYTES
