"""Runs the engine's C tests, plain and under the sanitizers, and plants leaks for them to find."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "hypace/core"
BUILD = ROOT / "build" / os.environ.get("ENGINE_BUILD", "meson")
PROGRAM = BUILD / "tests/engine/engine-test"
TESTS = [
    name
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE)
]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", TESTS)
def test_scenario(name):
    result = run(PROGRAM, name)
    assert result.returncode == 0, result.stderr


# A file of the engine, a piece of it, and what a careless engineer might have written instead.
LEAKS = {
    "dummies are skipped": (
        "shaper/batch.c",
        "hp_source_step(shaper, source, floor);",
        """
        if (kind == HP_REPLY && !hp_door_pending(shaper->filler, place.flow) &&
        source->left == source->header.cells) {
        source->flow->out[place.part % HP_PARTS].unacked = 1;
        source->left = slot->header.cells = 1;
    }
    hp_source_step(shaper, source, floor);
        """,
    ),
    "release is early": (
        "filler/deliver.c",
        "hp_credit_consider(filler, stream);",
        """
        if (!hp_serves(channel) && end - hp_get16(body + HP_FRAME_LENGTH) == stream->held) {
            stream->held = end;
            stream->ends_held |= flags & HP_ENDS;
            release(filler, stream);
        }
        """,
    ),
    "release is not on the grid": (
        "shaper/exchange.c",
        "flow->turned |= opens;",
        """
        flow->turned |= opens;
        hp_filler_release(shaper->filler, hp_flow_index(shaper, flow));
        watch(shaper, flow, true);
        """,
    ),
    "a lost dummy is not sent again": (
        "shaper/batch.c",
        "fill_again(shaper, tunnel, slot, cell);",
        """
        fill_again(shaper, tunnel, slot, cell);
        if (slot->owner && slot->header.kind != HP_CLOSE && !hp_get16(cell + HP_BODY + 12)) {
            hp_unlink(&slot->link);
            hp_unlink(&slot->age);
            return true;
        }
        """,
    ),
}
# More of them, each with the test that must find it.
OTHER_LEAKS = {
    "a late reply takes what is left of its part": (
        "filler/fill.c",
        "sized && stream->padded",
        "0",
        "a_late_reply_shows_only_that_it_was_late",
    ),
    "a late indicator is ignored": (
        "filler/fill.c",
        "|= misclassed(stream)",
        "|= 0",
        "a_late_reply_shows_only_that_it_was_late",
    ),
    "an answer leaves when it is ready": (
        "shaper/replies.c",
        "hp_letters_due(shaper) <= shaper->env.now",
        """
        (hp_letters_due(shaper) <= shaper->env.now ||
         hp_door_reply(shaper->filler, post->collected, &post->reply))
        """,
        "nor_across_a_change_of_session",
    ),
    "packet numbers run on in the clear": (
        "session/keys.c",
        "return mask;",
        "return 0;",
        "no_clear_bit_links_two_sessions",
    ),
}


@pytest.mark.parametrize("leak", LEAKS | OTHER_LEAKS)
def test_a_planted_leak_is_found(leak, tmp_path):
    name, honest, leaky, *test = (LEAKS | OTHER_LEAKS)[leak]
    source = (CORE / name).read_text()
    assert source.count(honest) == 1, "the engine has changed: plant the leak again"
    (tmp_path / "leaky.c").write_text(source.replace(honest, leaky))
    objects = PROGRAM.with_name("engine-test.p")
    # The planted file's symbols come first, so the library's copy of it is never linked.
    subprocess.run(
        ["cc", "-O2", f"-I{ROOT}/include", f"-I{(CORE / name).parent}", tmp_path / "leaky.c"]
        + [objects / f"{each}.c.o" for each in ("check", "exchanges", "identities", "pairs")]
        + [BUILD / "hypace/sim/libhypace-sim.a"]
        + [BUILD / "hypace/core/libhypace.a", "-lcrypto", "-o", tmp_path / "leaky"],
        check=True,
    )
    result = run(tmp_path / "leaky", *test or ["secrets_do_not_change_the_trace"])
    assert result.returncode == 1
    assert "LEAK" in result.stderr
