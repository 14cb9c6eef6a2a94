"""Python's copies of the C layouts and constants, checked by the compiler."""

import ctypes
import enum
import re
import subprocess
from pathlib import Path

from pacer import abi
from pacer.abi import counters, eventlog

INCLUDE = Path(__file__).parents[2] / "include"
UNPREFIXED = (abi.Result,)


def snake(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def struct_claims(c_name, struct):
    yield f"sizeof(struct {c_name}) == {ctypes.sizeof(struct)}"
    for name in dir(struct):
        field = getattr(struct, name)
        if not name.startswith("_") and hasattr(field, "offset"):
            yield f"offsetof(struct {c_name}, {name}) == {field.offset}"
            yield f"sizeof(((struct {c_name} *)0)->{name}) == {field.size}"


def claims(module):
    for name, value in vars(module).items():
        if name.isupper() and isinstance(value, int):
            yield f"PACER_{name} == {value}"
        elif getattr(value, "__module__", "") != module.__name__ or name.startswith("_"):
            continue
        elif isinstance(value, enum.EnumMeta):
            prefix = "" if value in UNPREFIXED else snake(name).upper() + "_"
            yield from (f"PACER_{prefix}{member.name} == {member.value}" for member in value)
        elif isinstance(value, type) and issubclass(value, ctypes.Structure):
            yield from struct_claims(f"pacer_{snake(name)}", value)


def complaints(claimed):
    lines = [f"#include <pacer/{header.name}>" for header in sorted(INCLUDE.glob("pacer/*.h"))]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claimed]
    command = ["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    return subprocess.run(command, input="\n".join(lines), text=True, capture_output=True).stderr


def test_control_abi():
    claimed = list(claims(abi))
    assert len(claimed) > 300
    assert complaints(claimed) == ""


def test_a_wrong_layout_is_caught():
    class Bind(ctypes.Structure):
        _fields_ = [("address", abi.Address), ("endpoint", ctypes.c_uint32)]

    assert "offsetof(struct pacer_bind, address)" in complaints(struct_claims("pacer_bind", Bind))


def test_event_log():
    claimed = [f"PACER_EVENT_{kind.name} == {kind.value}" for kind in eventlog.Kind]
    claimed += [
        f"PACER_EVENTS_VERSION == {eventlog.VERSION}",
        f"PACER_EVENT_SERVER == {eventlog.SERVER}",
        f"sizeof(struct pacer_events_header) == {eventlog.HEADER.size}",
        f"sizeof(struct pacer_event) == {eventlog.RECORD.size}",
    ]
    offset = 0
    for name, kind in eventlog.DTYPE:
        claimed.append(f"offsetof(struct pacer_event, {name}) == {offset}")
        offset += int(kind[-1])
    assert complaints(claimed) == ""


def test_counters():
    claimed = []
    for group in ("public", "secret", "guest"):
        struct, declared = f"struct pacer_{group}_counters", getattr(counters, group.upper())
        claimed.append(f"sizeof({struct}) == {8 * len(declared)}")
        claimed += [f"offsetof({struct}, {c.name}) == {8 * n}" for n, c in enumerate(declared)]
    assert complaints(claimed) == ""
    assert len({counter.name for counter in counters.ALL}) == len(counters.ALL)
    assert "overflows" in {counter.name for counter in counters.DEPARTURES}
