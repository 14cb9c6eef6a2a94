"""The extracted model and the real engine send the same slots, and make the same releases."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.formal import ROOT, TIE, Driver, tally

SCENARIOS = 12_000
MUST_HAPPEN = [
    *(f"{kind} slots" for kind in ["request", "reply", "continuation", "late", "closing"]),
    *(f"{kind} slots" for kind in ["constant cover", "burst", "repeated"]),
    *(f"{kind} slots" for kind in ["visit", "added"]),
    *["named visits", "unnamed visits", "idle rounds with bytes"],
    *(f"epochs with {what}" for what in ["a slot held back", "a part held back", "an idle server"]),
    "epochs with a request in line",
    "releases",
    "changes of session",
]

BUGS = {
    "a part is released before its last slot": (
        "shaper/exchange.c",
        "flow->in[place].got < flow->in[place].cells",
        "flow->in[place].got + (flow->in[place].cells > 8) < flow->in[place].cells",
    ),
    "the client releases off the grid": (
        "shaper/exchange.c",
        "flow->turned |= opens;",
        "flow->turned |= opens; hp_filler_release(shaper->filler, hp_flow_index(shaper, flow));",
    ),
    "slots catch up after a closed window": (
        "shaper/source.c",
        "hp_max(source->due, floor)",
        "source->due",
    ),
    "a place is given up when the class is read": (
        "shaper/exchange.c",
        "hp_load_hold_until(shaper, flow, part.start);",
        "hp_load_hold_until(shaper, flow, decided);",
    ),
    "a late reply does not stop the line": ("shaper/load.c", "on_time = true", "on_time = false"),
    "a continuation has the wrong length": ("shaper/exchange.c", "2ull * source", "3ull * source"),
    "a burst forgets its bytes too late": (
        "shaper/cover.c",
        "header.cells / 2",
        "header.cells / 4",
    ),
    "a visit's turn ends a slot early": (
        "shaper/visit.c",
        "++visit->got < header->cells",
        "++visit->got + (header->cells > 8) < header->cells",
    ),
    "a close begins a visit": (
        "filler/door.c",
        "hp_credit_needed(filler, stream);",
        "hp_stream_ends_due(stream);",
    ),
}


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    sources = [TIE / name for name in ["record.c", "transport.c", "scenario.c"]]
    return Driver(tmp_path_factory.mktemp("record"), sources)


def compare(program, first, count):
    with subprocess.Popen([program, str(first), str(count)], stdout=subprocess.PIPE) as record:
        model = ROOT / "build/formal/tie/compare"
        return subprocess.run(model, stdin=record.stdout, capture_output=True, text=True)


def test_the_engine_does_what_the_model_does(recorder, tmp_path):
    program, half = recorder.link(tmp_path), SCENARIOS // 2
    seen = Counter()
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda first: compare(program, first, half), [0, half]):
            assert result.returncode == 0, result.stdout + result.stderr
            seen.update(tally(result.stdout))
    print("\nThe model and the engine agree on", dict(seen))
    assert seen["scenarios"] == SCENARIOS
    assert seen["scenarios that repeated a slot"] >= 10_000
    assert [name for name in MUST_HAPPEN if seen[name] < 100] == []


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_differs_from_the_model(bug, recorder, tmp_path):
    result = compare(recorder.link(tmp_path, BUGS[bug]), 0, 1000)
    assert result.stdout.startswith("DIFFERS"), result.stdout + result.stderr
    print(f"\nPlanted, {bug}: {result.stdout}", end="")
