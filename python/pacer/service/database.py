"""A versioned database: SQLite for one server, and PostgreSQL for several."""

import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DatabaseError, IntegrityError

from ..base.errors import InputError, PacerError

WAIT_SECONDS = 30

_VERSIONS = sql.Table(
    "pacer_versions",
    sql.MetaData(),
    sql.Column("part", sql.String, primary_key=True),
    sql.Column("version", sql.Integer, nullable=False),
)


class Unreachable(PacerError):
    """The database failed, and the transaction changed nothing. It may pass."""


def locate(text: str, folder: Path) -> sql.URL:
    """A parser for settings: a postgresql:// URL, or an SQLite file relative to `folder`."""
    cure = 'write the name of a file, or "postgresql://USER@HOST/DATABASE"'
    if not text or "\0" in text:
        raise ValueError(f"not a database; {cure}")
    if "://" not in text:
        return sql.URL.create("sqlite", database=str(folder / text))
    try:
        url = sql.make_url(text)
    except (ArgumentError, ValueError):
        raise ValueError(f"not a URL; {cure}") from None  # unquoted: it may hold a password
    if url.drivername not in ("postgres", "postgresql"):
        raise ValueError(f"{url.drivername!r} is not supported; {cure}")
    return url.set(drivername="postgresql+psycopg")


def _sqlite(url: sql.URL) -> sql.Engine:
    try:
        if not os.path.exists(str(url.database)):
            Path(str(url.database)).touch(0o600)  # SQLite gives its journals the same mode
    except OSError as error:
        raise InputError(f"{url.database}: {error.strerror}; check the folder") from None
    options = {"timeout": WAIT_SECONDS, "isolation_level": None}
    engine = sql.create_engine(url, connect_args=options, hide_parameters=True)

    @sql.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


class Database:
    """The tables of one part. A new database gets `tables` as they are now.

    `upgrades[n]` takes the tables from version n + 1 to n + 2, so a part starts with none.
    """

    def __init__(
        self,
        url: sql.URL,
        part: str,
        tables: sql.MetaData,
        upgrades: Sequence[Callable[[sql.Connection], None]] = (),
    ) -> None:
        self.is_sqlite = url.drivername == "sqlite"
        self.name = str(url.database if self.is_sqlite else url)  # with no password
        self.version = len(upgrades) + 1
        self._turn = threading.Lock()  # SQLite's own wait polls, and is unfair
        if self.is_sqlite:
            self._engine = _sqlite(url)
            self._begin_read, self._begin_write = "BEGIN", "BEGIN IMMEDIATE"
        else:
            options = {"connect_timeout": WAIT_SECONDS}
            self._engine = sql.create_engine(
                url, connect_args=options, hide_parameters=True, pool_pre_ping=True
            )
            self._begin_read = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            self._begin_write = f"SELECT pg_advisory_xact_lock({zlib.crc32(part.encode())})"
        with self.writing() as connection:
            _VERSIONS.create(connection, checkfirst=True)
            ours = _VERSIONS.c.part == part
            found = connection.scalar(sql.select(_VERSIONS.c.version).where(ours))
            if found is None:
                tables.create_all(connection)
                connection.execute(_VERSIONS.insert().values(part=part, version=self.version))
            elif found > self.version:
                raise InputError(f"{self.name}: a later Pacer wrote this database; upgrade Pacer")
            elif found < self.version:
                for upgrade in upgrades[found - 1 :]:
                    upgrade(connection)
                connection.execute(_VERSIONS.update().where(ours).values(version=self.version))

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DatabaseError as error:
            raise Unreachable(f"{self.name}: {str(error.orig).splitlines()[0]}") from None

    def reading(self) -> AbstractContextManager[sql.Connection]:
        """A transaction that sees one snapshot, and holds up no writer."""
        return self._transaction(self._begin_read)

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """A transaction that is durable when the block ends, and undone if it raises.

        Writers take turns, across processes and servers, so what one has read stays true.
        """
        with self._turn, self._transaction(self._begin_write) as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()
