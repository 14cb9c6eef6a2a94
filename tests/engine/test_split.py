"""The build keeps the public plane from secrets and in layers, and the engine from any libc."""

import re
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "hypace/core"
OBJECTS = ROOT / "build/meson/hypace/core/libhypace.a.p"
LAYERS = ["session", "transport", "shaper"]
SECRET_HEADERS = ["../filler/filler.h", "../planes.h", "pacer/ring.h", "pacer/blocks.h"]


def compile_text(text):
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/include", f"-I{CORE}/shaper", "-xc", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def objects(*folders):
    return [OBJECTS / f"{f}_{c.name}.o" for f in folders for c in (CORE / f).glob("*.c")]


def symbols(files, option):
    assert files
    listing = subprocess.check_output(["nm", "-gj", option, *files], text=True)
    return {line for line in listing.split() if line.startswith("hp_")}


def needs(*folders):
    return symbols(objects(*folders), "-u") - symbols(objects(*folders), "--defined-only")


def declared(header):
    return dict(re.findall(r"^(?=\w+ (hp_\w+)\()(\w+)", (CORE / header).read_text(), re.MULTILINE))


@pytest.mark.parametrize("header", SECRET_HEADERS)
def test_the_shaper_cannot_include_a_secret_header(header):
    ours, theirs = '#include "shaper.h"\n', f'#include "{header}"\n'
    assert compile_text(ours).returncode == compile_text(theirs).returncode == 0
    assert "#error" in compile_text(ours + theirs).stderr
    assert "#error" in compile_text(theirs + ours).stderr


@pytest.mark.parametrize("layer", LAYERS)
def test_every_public_file_is_under_that_guard(layer):
    for source in (CORE / layer).glob("*.c"):
        assert "#error" in compile_text(f'#include "{source}"\n#include "pacer/ring.h"\n').stderr


def test_each_layer_calls_only_those_below():
    assert not needs("session")
    assert not needs("transport")


def test_no_public_files_call_each_other_in_a_circle():
    files = objects(*LAYERS)
    home = {name: file.name for file in files for name in symbols([file], "--defined-only")}
    calls = {file.name: {home.get(name) for name in symbols([file], "-u")} for file in files}
    TopologicalSorter(calls).prepare()


def test_only_the_door_returns_anything_to_the_shaper():
    called = needs(*LAYERS)
    door, handoff = declared("door.h"), declared("handoff.h")
    assert called == door.keys() | handoff.keys()
    assert set(handoff.values()) == {"void"}


def test_the_filler_calls_nothing_in_the_shaper():
    assert not needs("filler")


def test_the_engine_links_with_no_libc(tmp_path):
    """As in Xen: only the compiler's own headers, no floating point, and small stack frames."""
    compiler_headers = subprocess.check_output(["cc", "-print-file-name=include"], text=True)
    subprocess.run(
        ["cc", "-O1", "-ffreestanding", "-nostdinc", "-isystem", compiler_headers.strip()]
        + ["-mgeneral-regs-only", "-fno-stack-protector", "-Werror=frame-larger-than=1024"]
        + ["-nostdlib", "-static", "-Wl,-e,hp_create,--defsym=memcpy=0,--defsym=memset=0"]
        + [f"-I{ROOT}/include", *CORE.rglob("*.c"), *CORE.with_name("host").glob("*.c")]
        + ["-o", tmp_path / "engine"],
        check=True,
    )
    sizes = subprocess.check_output(["size", tmp_path / "engine"], text=True).split()
    assert sizes[7:9] == ["0", "0"], "the engine has no variables of its own"
