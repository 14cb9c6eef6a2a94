"""The database of a centre or an authority, and its audit log."""

import hmac
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, LargeBinary, String, Table

from ..base.errors import InputError, PacerError
from ..service.database import Database
from ..service.web import Limiter, Refusal
from .master import Master
from .settings import Home

SCHEMA = sql.MetaData()
STRANGERS_AT_ONCE = 60  # refusals of unknown callers in the log; after those, one a minute


def _table(name: str, key: int, /, **columns: Any) -> Table:
    """The first `key` columns are the primary key."""
    made: list[Column[Any]] = [
        Column(column, kind, primary_key=place < key, autoincrement=False)
        for place, (column, kind) in enumerate(columns.items())
    ]
    return Table(f"keys_{name}", SCHEMA, *made)


# One row. Every change to the rules counts in `revision`, which running centres watch.
state = _table("state", 1, master=String, revision=BigInteger)
log = _table("log", 1, number=BigInteger, time=BigInteger, event=String, facts=String, link=String)
revocations = _table("revocations", 2, kind=String, name=String)

# The centre's. The current version of a key has no end. A secret has no certificates.
versions = _table(
    "versions", 1, id=String, name=String, sealed=LargeBinary, certificates=String, ends=Double
)
policies = _table("policies", 1, name=String, pcrs=sql.JSON)
grants = _table("grants", 3, group=String, key=String, policy=String, store=String)
sightings = _table(
    "sightings", 1, credential=String, group=String, nonce=BigInteger, pcrs=sql.JSON, ends=Double
)

# The authority's. `invitation` is a hash.
nodes = _table(
    "nodes",
    1,
    name=String,
    group=String,
    invitation=String,
    invited=Double,
    ek=String,
    revoked=Boolean,
)
credentials = _table("credentials", 1, id=String, node=String, expires=BigInteger)
sql.Index("keys_nodes_by_invitation", nodes.c.invitation, unique=True)
sql.Index("keys_nodes_by_ek", nodes.c.ek, unique=True)
sql.Index("keys_credentials_by_node", credentials.c.node)

_LAST = sql.select(log.c.number, log.c.link).order_by(log.c.number.desc()).limit(1)


class Records(Database):
    def __init__(self, home: Home) -> None:
        self.home, self.master = home, Master(home.master_key)
        self._strangers = Limiter(1 / 60, STRANGERS_AT_ONCE)
        super().__init__(home.database, "keys", SCHEMA)
        with self.writing() as db:
            found = db.scalar(sql.select(state.c.master))
            if found is None:
                db.execute(state.insert().values(master=self.master.fingerprint, revision=0))
            elif found != self.master.fingerprint:
                raise InputError(f"{home.master_key}: not the master key of {self.name}")

    def _link(self, previous: str, number: int, when: int, event: str, facts: str) -> str:
        """Keyed, so that whoever can write only the database can't mend the chain."""
        entry = json.dumps([previous, number, when, event, facts]).encode()
        return hmac.digest(self.master.log, entry, "sha256").hex()

    def note(self, db: sql.Connection, event: str, **facts: object) -> None:
        """Add to the log, in the transaction that does what it tells of."""
        last = db.execute(_LAST).first()
        number, previous = (last.number, last.link) if last else (0, "")
        entry = number + 1, int(time.time()), event, json.dumps(facts)
        row = *entry, self._link(previous, *entry)
        db.execute(log.insert(), dict(zip(log.c.keys(), row, strict=True)))

    def note_change(self, db: sql.Connection, event: str, **facts: object) -> None:
        db.execute(state.update().values(revision=state.c.revision + 1))
        self.note(db, event, **facts)

    def note_refusal(self, refusal: Refusal, **facts: object) -> None:
        """`facts` say who it was. Anyone can be refused, so not all strangers are noted."""
        if refusal.check == "rate":
            return
        with suppress(Refusal):
            if not facts:
                self._strangers.spend(None)
            with self.writing() as db:
                self.note(db, "refusal", **facts, check=refusal.check)

    def entries(self) -> Iterator[sql.Row[Any]]:
        """The log, oldest first. Raises where the chain is broken."""
        with self.reading() as db:
            trims = sql.select(log.c.facts).where(log.c.event == "trim")
            trim = db.scalar(trims.order_by(log.c.number.desc()).limit(1))
            number, previous = json.loads(trim)["through"] if trim else (0, "")
            rows = log.select().order_by(log.c.number).execution_options(yield_per=1000)
            for row in db.execute(rows):
                number += 1
                if row.link != self._link(previous, number, row.time, row.event, row.facts):
                    raise PacerError(f"{self.name}: the log has been altered at entry {number}")
                previous = row.link
                yield row

    def trim(self, number: int) -> None:
        """Drop the entries up to this one. The entry that says so anchors the rest."""
        with self.writing() as db:
            link = db.scalar(sql.select(log.c.link).where(log.c.number == number))
            if link is None:
                raise InputError(f"the log has no entry {number}; see `pacer keys log`")
            self.note(db, "trim", through=[number, link])
            db.execute(log.delete().where(log.c.number <= number))


def revoked(db: sql.Connection, kind: str) -> set[str]:
    return set(db.scalars(sql.select(revocations.c.name).where(revocations.c.kind == kind)))


def revision(db: sql.Connection) -> int:
    return int(db.execute(sql.select(state.c.revision)).scalar_one())
