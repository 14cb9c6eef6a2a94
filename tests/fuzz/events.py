#!/usr/bin/env python3
"""Event logs, through `pacer profile`: it refuses a log, or writes a schedule that loads."""

import contextlib
import io
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
from atheris.import_hook import HookManager

# instrument_imports() also traces comparisons, and Atheris 3.0 never frees their results. Ours
# are arrays, which would fill libFuzzer's 2 GB in ten minutes.
with HookManager({"pacer"}, set(), enable_loader_override=False, trace_dataflow=False):
    from pacer.abi import eventlog
    from pacer.abi.eventlog import Event, Kind
    from pacer.base.errors import InputError
    from pacer.commands import profile
    from pacer.config import schedule
    from pacer.main import build_parser

FLAGS = [[], ["--miss-rate", "10%"], ["--rate", "1mbit", "--json"]]
EXCHANGE = [Kind.RELEASE, Kind.INDICATE, Kind.WRITE, Kind.WRITE]
PARSER = build_parser(["profile"])


def honest_events(choices):
    """Noise seldom holds a whole exchange, so inputs are edits of a log that does."""
    events = [Event(0, 0, 0, 1440, 0, Kind.START, 0)]
    for flow in range(1, 1 + choices.ConsumeIntInRange(0, 12)):
        flags = choices.ConsumeIntInRange(0, 3) != 3
        steps = [(0, Kind.OPEN)]
        for exchange in range(1, 1 + choices.ConsumeIntInRange(0, 3)):
            steps += [(exchange, kind) for kind in EXCHANGE]
        steps += [(steps[-1][0], Kind.FIN), (steps[-1][0], Kind.CLOSE)]
        gap, size = 1 << choices.ConsumeIntInRange(10, 36), 1 << choices.ConsumeIntInRange(0, 31)
        for exchange, kind in steps:
            value = {Kind.INDICATE: flow % 3, Kind.WRITE: size, Kind.RELEASE: 100}.get(kind, 0)
            events.append(Event(events[-1].time_ns + gap, flow, exchange, value, 0, kind, flags))
    return events


def make_log(choices):
    records = [eventlog.RECORD.pack(*event) for event in honest_events(choices)]
    log = bytearray(eventlog.header() + b"".join(records))
    while choices.remaining_bytes() and log:
        place = choices.ConsumeIntInRange(0, len(log) - 1)
        if choice := choices.ConsumeIntInRange(0, 255):
            noise = choices.ConsumeBytes(1 + choice % 8)
            log[place : place + len(noise)] = noise
        else:
            del log[place:]
    return log


def run_one(data):
    choices = atheris.FuzzedDataProvider(data)
    flags = choices.PickValueInList(FLAGS)
    with tempfile.TemporaryDirectory() as folder:
        log, site = Path(folder, "events.log"), Path(folder, "site.toml")
        log.write_bytes(make_log(choices))
        args = PARSER.parse_args(["profile", str(log), "-o", str(site), *flags])
        try:
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
                profile.run(args)
        except InputError:
            assert not site.exists()
        else:
            schedule.load(site)


if __name__ == "__main__":
    warnings.simplefilter("error")  # NumPy only warns of an overflow
    atheris.Setup(sys.argv, run_one)
    atheris.Fuzz()
