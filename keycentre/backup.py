"""A backup is gzipped lines of JSON: a title, the rows of every table, and a MAC of them all.

Keys stay sealed in it. It restores to either kind of database, under the same master key.
"""

import gzip
import hmac
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from ..base.errors import InputError
from .records import SCHEMA, Records, log, state

TITLE = "pacer-keys-backup"
MAX_LINE = 1 << 20


def _lines(records: Records) -> Iterator[list[Any]]:
    yield [TITLE, records.version]
    with records.reading() as db:
        for table in SCHEMA.sorted_tables:
            for row in db.execute(table.select().execution_options(yield_per=1000)):
                yield [table.name, row._asdict()]


def write(records: Records, path: Path) -> None:
    """Of one instant, while centres run. The file appears only when it is whole."""
    if path.exists():
        raise InputError(f"{path} exists; choose another name")
    mac = hmac.new(records.master.backup, digestmod="sha256")
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
            with gzip.GzipFile("", "wb", 6, draft) as file:
                for entry in _lines(records):
                    line = json.dumps(entry, default=bytes.hex).encode() + b"\n"
                    mac.update(line)
                    file.write(line)
                file.write(mac.hexdigest().encode())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        raise InputError(f"{path}: can't write there: {error.strerror}") from None


def _read(records: Records, path: Path) -> Iterator[bytes]:
    """Raises at the end, unless the MAC is right."""
    mac = hmac.new(records.master.backup, digestmod="sha256")
    try:
        with gzip.open(path) as file:
            while (line := file.readline(MAX_LINE)).endswith(b"\n"):
                mac.update(line)
                yield line
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: not a whole backup; try another") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the name and its permissions") from None
    if not hmac.compare_digest(line, mac.hexdigest().encode()):
        raise InputError(f"{path}: damaged, or not made under {records.home.master_key}")


def restore(records: Records, path: Path) -> None:
    """Into a database with nothing in it, all or nothing."""
    for _ in _read(records, path):  # nothing is parsed until the file is known to be ours
        pass
    entries = map(json.loads, _read(records, path))
    if next(entries) != [TITLE, records.version]:
        raise InputError(f"{path}: a later Pacer wrote this backup; upgrade Pacer")
    with records.writing() as db:
        if db.scalar(sql.select(log.c.number).limit(1)):
            raise InputError(f"{records.name} is in use; restore into a new database")
        db.execute(state.delete())
        for name, row in entries:
            if "sealed" in row:
                row["sealed"] = bytes.fromhex(row["sealed"])
            db.execute(SCHEMA.tables[name].insert(), row)
        records.note_change(db, "restore")
