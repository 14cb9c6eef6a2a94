"""Under Memcheck, no secret reaches the shaper's state, or a packet's time or size."""

import re
import subprocess

import pytest

from support.formal import CORE, TIE, Driver, tally

SCENARIOS = 40
BRANCH = "depends on uninitialised value"
# What the filler may write in a cell, by the name of the parameter that points to it.
WRITABLE = {"body": "taint_body_bytes()", "field": "HP_CREDIT_BYTES"}
STEP = "hp_source_step(shaper, source, floor);"

# Each has what Memcheck or the driver must then say.
BUGS = {
    "a dummy's successor leaves later": (
        ("shaper/batch.c", STEP, f"if (!cell[HP_BODY + 13]) source->due += HP_MS; {STEP}"),
        BRANCH,
    ),
    "a dummy is not acknowledged at once": (
        (
            "shaper/receive.c",
            "hp_flight_owe_ack(",
            "if (cell[HP_BODY + 13]) hp_flight_owe_ack(",
        ),
        BRANCH,
    ),
    "the shaper counts stream bytes": (
        ("shaper/batch.c", STEP, f"tunnel->cells_sent += cell[HP_BODY + 13]; {STEP}"),
        "Uninitialised byte(s) found during client check",
    ),
    "the filler flags a dummy in the header": (
        (
            "filler/fill.c",
            "body[HP_FRAME_FLAGS] = flags;",
            "body[HP_FRAME_FLAGS] = flags; if (!length) body[-1] = 0xff;",
        ),
        "LEAK: the filler wrote to a cell's header",
    ),
    "the filler writes to the shaper's state": (
        (
            "filler/fill.c",
            "body[HP_FRAME_FLAGS] = flags;",
            "body[HP_FRAME_FLAGS] = flags; if (!length) ((uint8_t *)filler)[-1] = 1;",
        ),
        "LEAK: the filler wrote to the shaper's state",
    ),
}


def wrappers(header):
    """Handoffs return nothing. What the door returns is the one thing that becomes public."""
    text = (CORE / header).read_text()
    for kind, name, parameters in re.findall(r"^(\w+) (hp_\w+)\(([^)]*)\);", text, re.MULTILINE):
        assert (kind == "void") == (header == "handoff.h"), name
        out = re.search(r"(?<!const )uint8_t \*(\w+)", parameters)
        arguments = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
        yield f"""
            __typeof__({name}) __real_{name};
            {kind} __wrap_{name}({parameters})
            {{
                taint_enter_filler({f"{out[1]}, {WRITABLE[out[1]]}" if out else "NULL, 0"});
                {"" if kind == "void" else f"{kind} value ="} __real_{name}({arguments});
                taint_leave_filler();
                {"" if kind == "void" else "taint_pass_door(&value, sizeof(value)); return value;"}
            }}
        """


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taint")
    text = "".join(['#include "taint.h"\n', *wrappers("handoff.h"), *wrappers("door.h")])
    (folder / "wrappers.c").write_text(text)
    return Driver(folder, [TIE / "taint.c", TIE / "scenario.c", folder / "wrappers.c"])


def memcheck(program, count):
    command = ["valgrind", "--quiet", "--error-exitcode=1", "--exit-on-first-error=yes"]
    return subprocess.run([*command, program, "0", str(count)], capture_output=True, text=True)


def test_no_secret_reaches_the_shaper(driver, tmp_path):
    result = memcheck(driver.link(tmp_path), SCENARIOS)
    assert result.returncode == 0, result.stderr
    seen = tally(result.stdout)
    print("\nNo secret reached the shaper in", seen)
    assert len(seen) == 4 and min(seen.values()) > 1000


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_leak_is_traced(bug, driver, tmp_path):
    patch, complaint = BUGS[bug]
    result = memcheck(driver.link(tmp_path, patch), 5)
    assert result.returncode == 1
    assert complaint in result.stderr
    print(f"\nPlanted, {bug}: {complaint}")
