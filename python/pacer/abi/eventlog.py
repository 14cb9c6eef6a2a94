"""The event log, as include/pacer/events.h lays it out. It holds secrets, so it is private."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..base.errors import InputError, of_file

MAGIC = b"PACERLOG"
VERSION = 1
HEADER = struct.Struct("<8sII16x")
RECORD = struct.Struct("<QQIIHBB4x")
SERVER = 1  # in flags: the local application is the flow's server

# For numpy.dtype(), to view what chunks() yields.
DTYPE = [
    ("time_ns", "<u8"),
    ("flow", "<u8"),
    ("exchange", "<u4"),
    ("value", "<u4"),
    ("tunnel", "<u2"),
    ("kind", "u1"),
    ("flags", "u1"),
    ("reserved", "<u4"),
]


class Kind(IntEnum):
    START = 1
    OPEN = 2
    RELEASE = 3
    INDICATE = 4
    WRITE = 5
    FIN = 6
    RESET = 7
    CLOSE = 8
    DROPPED = 9


class Event(NamedTuple):
    time_ns: int
    flow: int
    exchange: int
    value: int
    tunnel: int
    kind: int
    flags: int


def header() -> bytes:
    return HEADER.pack(MAGIC, VERSION, RECORD.size)


def _check_header(file: BinaryIO, path: Path) -> None:
    data = file.read(HEADER.size)
    if len(data) < HEADER.size or not data.startswith(MAGIC):
        raise InputError(f"{path}: not an event log; `pacer serve --log FILE` makes a new one")
    _, version, record_size = HEADER.unpack(data)
    if version > VERSION:
        raise InputError(f"{path}: an event log of version {version}; upgrade Pacer to read it")
    if (version, record_size) != (VERSION, RECORD.size):
        raise InputError(f"{path}: the header is damaged; record a new log")


def chunks(path: Path, records: int = 1 << 16) -> Iterator[bytes]:
    """Yield whole records, so many at a time. A torn last record is left out."""
    try:
        with path.open("rb") as file:
            _check_header(file, path)
            while data := file.read(records * RECORD.size):
                torn = len(data) % RECORD.size
                if len(data) > torn:
                    yield data[: len(data) - torn]
                if torn:
                    return  # if the log is growing, the next read would start in mid-record
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the name and its permissions") from None


def check(path: Path) -> None:
    """Refuse a file that open_for_append() would."""
    if not path.is_file():
        raise InputError(f"{path}: not a plain file; name another for the event log")
    if path.stat().st_size:
        next(chunks(path, 1), None)


def read(path: Path) -> Iterator[Event]:
    for chunk in chunks(path):
        yield from map(Event._make, RECORD.iter_unpack(chunk))


def open_for_append(path: Path) -> int:
    """Return the descriptor of a private log that has its header, and ends on a whole record."""
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with open(fd, "r+b", buffering=0) as file:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                raise InputError(f"{path}: not a plain file; name another for the event log")
            # The lock goes with the descriptor, to GPace. Two runs in one log would spoil both.
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = os.fstat(fd)
            if found.st_size:
                _check_header(file, path)
                file.truncate(found.st_size - (found.st_size - HEADER.size) % RECORD.size)
            else:
                file.write(header())
            os.fchmod(fd, 0o600)
            return os.dup(fd)
    except BlockingIOError:
        raise InputError(f"{path}: another Pacer is writing this log; name another") from None
    except OSError as error:
        raise of_file(error, f"{path}: can't write the event log there: {error.strerror}") from None


def append(path: Path, events: Iterable[Event]) -> None:
    with open(open_for_append(path), "ab") as file:
        file.writelines(RECORD.pack(*event) for event in events)
