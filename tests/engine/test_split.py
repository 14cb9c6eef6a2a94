"""The build keeps the shaper from secrets, and the engine from any C library."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "hypace/core"
OBJECTS = ROOT / "build/meson/hypace/core/libhypace.a.p"
SECRET_HEADERS = ["../filler/filler.h", "../planes.h", "pacer/ring.h", "pacer/blocks.h"]


def compile_text(text):
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/include", f"-I{CORE}/shaper", "-xc", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def symbols(plane, option):
    objects = list(OBJECTS.glob(f"{plane}_*.o"))
    assert objects
    listing = subprocess.check_output(["nm", "-gj", option, *objects], text=True)
    return {line for line in listing.split() if line.startswith("hp_")}


def declared(header):
    return dict(re.findall(r"^(?=\w+ (hp_\w+)\()(\w+)", (CORE / header).read_text(), re.MULTILINE))


@pytest.mark.parametrize("header", SECRET_HEADERS)
def test_the_shaper_cannot_include_a_secret_header(header):
    ours, theirs = '#include "shaper.h"\n', f'#include "{header}"\n'
    assert compile_text(ours).returncode == compile_text(theirs).returncode == 0
    assert "#error" in compile_text(ours + theirs).stderr
    assert "#error" in compile_text(theirs + ours).stderr


def test_every_file_of_the_shaper_is_under_that_guard():
    for source in (CORE / "shaper").glob("*.c"):
        assert re.findall(r"#include (.*)", source.read_text()) == ['"shaper.h"'], source


def test_only_the_door_returns_anything_to_the_shaper():
    called = symbols("shaper", "-u") - symbols("shaper", "--defined-only")
    door, handoff = declared("door.h"), declared("handoff.h")
    assert called == door.keys() | handoff.keys()
    assert set(handoff.values()) == {"void"}


def test_the_filler_calls_nothing_in_the_shaper():
    assert symbols("filler", "-u") <= symbols("filler", "--defined-only")


def test_the_engine_links_with_no_libc(tmp_path):
    """As in Xen: only the compiler's own headers, no floating point, and small stack frames."""
    compiler_headers = subprocess.check_output(["cc", "-print-file-name=include"], text=True)
    subprocess.run(
        ["cc", "-O1", "-ffreestanding", "-nostdinc", "-isystem", compiler_headers.strip()]
        + ["-mgeneral-regs-only", "-fno-stack-protector", "-Werror=frame-larger-than=1024"]
        + ["-nostdlib", "-static", "-Wl,-e,hp_create,--defsym=memcpy=0,--defsym=memset=0"]
        + [f"-I{ROOT}/include", *CORE.rglob("*.c"), "-o", tmp_path / "engine"],
        check=True,
    )
    sizes = subprocess.check_output(["size", tmp_path / "engine"], text=True).split()
    assert sizes[7:9] == ["0", "0"], "the engine has no variables of its own"
