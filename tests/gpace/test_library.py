"""libpacer as it is installed, and the copies that Python keeps of the module's ABI."""

import os
import subprocess
from pathlib import Path

import pytest

import pacer
from gpace.rig import Rig, eventually
from gpace.scenarios import flow
from pacer import Indication, abi
from pacer.base.address import Address
from pacer.config import Client
from pacer.runtime import module, sources

TOP = Path(__file__).parents[2]

SERVER = """
#include <pacer.h>
int main(void) { return pacer_indicate(0, 7) & 0xff; }
"""


def compile_c(folder, source, *flags):
    (folder / "main.c").write_text(source)
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-o", "main", "main.c", *flags], cwd=folder, check=True
    )
    return folder / "main"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["make", "-s", "install-libpacer", f"PREFIX={folder}"], cwd=TOP, check=True)
    return folder


@pytest.mark.parametrize("static", [False, True])
def test_a_program_built_with_pkg_config_indicates(prefix, tmp_path, static):
    search = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libpacer"], env=search)
    linking = "-static" if static else f"-Wl,-rpath,{prefix}/lib"
    program = compile_c(tmp_path, SERVER, *flags.split(), linking)
    with Rig(tmp_path, "gpaced") as rig, flow(rig, "cover", request=b"GET") as (_, server):
        eventually(
            lambda: subprocess.run([program], stdin=server).returncode == Indication.UNDER_COVER,
            "an answer",
        )


def test_the_shared_library_exports_one_function(prefix):
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", prefix / "lib/libpacer.so"])
    assert symbols.split() == [b"pacer_indicate"]


def test_python_agrees_with_the_headers(tmp_path):
    numbers = {
        "GPACE_IOC_INDICATE": module.IOC_INDICATE,
        "GPACE_IOC_COMMAND": module.IOC_COMMAND,
        "GPACE_IOC_REGION": module.IOC_REGION,
        "PACER_SIZE_CLASS": abi.SIZE_CLASS,
        "PACER_SIZE_MAX": abi.SIZE_MAX,
        "PACER_LINK_VERSION": module.LINK_VERSION,
        "sizeof(struct pacer_attach)": module.ATTACH.size,
        **{f"PACER_{each.name}": each.value for each in Indication},
    }
    source = "".join(f"#include <{name}.h>\n" for name in ("pacer", "pacer/ioctl", "pacer/link"))
    source += "".join(f'_Static_assert({name} == {n}u, "{name}");\n' for name, n in numbers.items())
    source += "int main(void) { return 0; }"
    assert compile_c(tmp_path, source, f"-I{TOP}/include", f"-I{TOP}/gpace/lib").exists()


def test_a_log_that_falls_behind_says_what_is_missing(tmp_path):
    flags = [f"-I{TOP}/include", f"-I{TOP}/gpace/core", TOP / "gpace/core/journal.c"]
    source = Path(__file__).with_name("journal.c").read_text()
    program = compile_c(tmp_path, source, *flags, "-fsanitize=undefined", "-fno-sanitize-recover")
    assert subprocess.run([program]).returncode == 0


@pytest.mark.parametrize("class_id", [-1, 2**32])
def test_a_class_out_of_range_is_not_wrapped(class_id):
    with pytest.raises(ValueError, match="a class is a number"):
        pacer.indicate(0, class_id)


def test_sources_are_distinct_and_stay_put():
    clients = [Client(f"peer{n}", None, "", ()) for n in range(16_000)]
    assigned = sources.assign(clients, {})
    assert len(set(assigned.values())) == len(clients)
    assert all(source.ip in sources.NETWORK for source in assigned.values())
    assert sources.assign(reversed(clients), {}) == assigned

    # Those that had to step aside keep their place when the others leave.
    some = clients[::2]
    assert sources.assign(some, assigned) == {c.name: assigned[c.name] for c in some}
    pinned = Client("pinned", None, "", (), Address(assigned["peer0"].ip))
    moved = sources.assign([clients[0], pinned], assigned)
    assert moved["pinned"] == pinned.source != moved["peer0"]
