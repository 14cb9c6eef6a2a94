import re
from dataclasses import replace

import pytest

from pacer.base import units
from pacer.base.errors import InputError
from pacer.base.units import MS, US
from pacer.config import schedule
from pacer.config.schedule import Class, Schedule, Timing
from pacer.lab.tunnel import make_key

TEXT = """format = 1

[default]            # keys left out take stock values
grid = "20ms"
request_cells = 3
decide = "1.5ms"
spacing = "100us"

[first]
delay = "30ms"
cells = 8

[class.7]
cells = 72
"""
DEFAULT = Timing(3, 1500 * US, 12 * MS, 4, 100 * US)
EXPECTED = Schedule(
    20 * MS, DEFAULT, replace(DEFAULT, delay_ns=30 * MS, cells=8), {7: Class(12 * MS, 72, 100 * US)}
)


def test_what_is_left_out_is_inherited():
    assert schedule.loads(TEXT) == EXPECTED
    assert schedule.loads("format = 1") == Schedule()
    assert EXPECTED.capacity(7) == 72 * 1368 and EXPECTED.capacity(8) == 4 * 1368


def test_as_people_save_it(tmp_path, saved):
    (tmp_path / "site.toml").write_bytes(saved(TEXT))
    assert schedule.load(tmp_path / "site.toml") == EXPECTED


def test_as_people_type_it():
    assert schedule.loads(TEXT.upper().replace("_", "-")) == EXPECTED
    assert schedule.loads(TEXT.replace("100us", "100 µs").replace("72", '"72"')) == EXPECTED
    assert schedule.loads("```toml\n" + TEXT.replace(" =", "\xa0=") + "```") == EXPECTED
    for text in ('overflow = "reset"', '[default]\noverflow = "Reset"'):
        assert schedule.loads(f"format = 1\n{text}").overflow == "reset"


def test_what_is_written_reads_back(tmp_path):
    odd = replace(
        EXPECTED,
        max_part=9,
        overflow="reset",
        cell=1200,
        backend=schedule.Backend(3, 0, 7 * MS, 5, 2 * MS, 0, True),
        classes={2**32 - 1: Class(10**9 + US, 1, 1)},
    )
    for each in (Schedule(), EXPECTED, odd):
        schedule.dump(each, tmp_path / "site.toml", "one\ncells = 1\r\0", {7: "a\n[class.9]"})
        assert schedule.load(tmp_path / "site.toml") == each


def test_a_bad_schedule_is_not_written(tmp_path):
    (tmp_path / "site.toml").write_text(TEXT)
    with pytest.raises(InputError):
        schedule.dump(Schedule(classes={1: Class(MS, 1, 1)}), tmp_path / "site.toml")
    assert [file.read_text() for file in tmp_path.iterdir()] == [TEXT]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cells = 72", "cels = 72", r":14: \[class.7\] cels .* did you mean cells"),
        ("cells = 72", 'decide = "1ms"', ":14: .* use delay, cells, spacing"),
        ("cells = 8", 'grid = "1ms"', r":11: \[first\] grid is not a key"),
        ("[first]", "[frist]", ":9: .* did you mean first"),
        ('"20ms"', '"20 fortnights"', ":4: .* not a time; write a number and ns"),
        ('"20ms"', "20", ":4: .* not a time"),
        ('"20ms"', "20ms", ":4: .* quotes"),
        ('"20ms"', '"-20ms"', ":4: .* not a time"),
        ('"20ms"', '"0ms"', ":4: .* from 1us to 60s"),
        ('"1.5ms"', '"1,5ms"', ":6: .* not a time"),
        ('"30ms"', '"1.5ms"', ":10: .* no room after decide"),
        ('"1.5ms"', '"15ms"', r":3: \[default\] delay is 12ms, .* raise delay"),
        ("cells = 72", 'delay = "1ms"', ":14: .* no room after decide"),
        ("72", "0", ":14: .* from 1 to 34952"),
        ("72", "34953", ":14: .* from 1 to 34952"),
        ("72", "7.5", ":14: .* whole number"),
        ("72", "true", ":14: .* wrong kind"),
        ("72", "9" * 5000, "digits"),
        ("72", "[" * 5000, "recursion"),
        ("class.7", "class.0", r":13: .* 0 is \[default\]"),
        ("class.7", "class.big", ":13: .* needs a number"),
        ("[class.7]", "[[class]]", ":13: class must be a table"),
        ("[first]", "[class.7]", ":13: this is set twice"),
        ("[first]", "[class.07]", ":13: .* set twice"),
        ("cells = 72", "cells = 72\nCELLS = 7", ":14: .* set twice"),
        ("format = 1", "format = 2", ":1: .* upgrade Pacer"),
        ("format = 1", "cell = 1441", ":1: .* multiple of 4"),
        ("format = 1", 'overflow = "drop"', ':1: .* "continue" or "reset"'),
        ("[first]", "[backend]\nrounds = 2", ":9: .* no room after delay"),
        (TEXT, "", "holds no schedule"),
        (TEXT, "\0\1\2", "not text"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_refused_with_its_place_and_cure(run, tmp_path, old, new, message):
    (tmp_path / "site.toml").write_text(TEXT.replace(old, new))
    make_key(tmp_path / "k")
    line = "serve --listen 127.0.0.1:0 --to 127.0.0.1:9 --key k --schedules site.toml"
    status, said = run(*line.split())
    assert status == 2 and said.startswith("pacer: site.toml") and re.search(message, said), said


def test_rounds_need_a_backend_and_constant_cover(run, tmp_path):
    (tmp_path / "site.toml").write_text(TEXT + "[backend]")
    make_key(tmp_path / "k")
    for flags, cure in (
        ("--schedules site.toml", "run `pacer up`"),
        ("--cover 1mbit --anchored 9mbit --burst 1s", "drop the burst"),
    ):
        status, said = run(*f"serve --listen 127.0.0.1:0 --to 127.0.0.1:9 --key k {flags}".split())
        assert status == 2 and cure in said, said


def test_the_limit_on_classes(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_CLASSES", 2)
    assert len(schedule.loads("[class.1]\n[class.2]").classes) == 2
    with pytest.raises(InputError, match=":3: .* limit of 2 classes"):
        schedule.loads("[class.1]\n[class.2]\n[class.3]")


def test_units():
    for ns in (0, 1, 999, 1001, 10 * MS, 1_000_000_001, 60 * 10**9):
        assert units.parse_time(units.format_time(ns)) == ns
    assert units.parse_rate("1.5 Gbit/s") == 1_500_000_000
    assert (units.parse_size("2kB"), units.parse_size("2 KiB")) == (2000, 2048)
    assert units.format_rate(999_600) == "1mbit" and units.format_size(12_345) == "12.3 kB"
    for ambiguous in ("20", "20m", "20mbps", "20MB", "0mbit"):
        with pytest.raises(ValueError):
            units.parse_rate(ambiguous)
