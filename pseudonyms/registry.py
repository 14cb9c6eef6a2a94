"""The store's CA and database: who has which name, and that name's certificates.

It never holds a visitor's address, her private keys or the code that stands for her.
"""

import hashlib
import secrets
import time
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sql
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..base.errors import InputError
from ..service import database
from . import authority, config, names, sites

DAYS = 397  # the longest that every browser accepts
GRACE = 400 * 86400  # seconds for which an expired name can still be renewed
NEW_KEY_AFTER = 10  # seconds, in which every gate learns it
MAX_NAMES = 500  # for one visitor

_TABLES = sql.MetaData()
KEYS = sql.Table(
    "pseudonym_keys",
    _TABLES,
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("sealed", sql.LargeBinary, nullable=False),
    sql.Column("made", sql.BigInteger, nullable=False),
)
NAMES = sql.Table(
    "pseudonyms",
    _TABLES,
    sql.Column("label", sql.String, primary_key=True),
    sql.Column("tenant", sql.BigInteger, nullable=False),
    sql.Column("key", sql.Integer, nullable=False),  # the number of the key that made the label
    sql.Column("expires", sql.BigInteger, nullable=False, index=True),
    sql.Column("changed", sql.BigInteger, index=True),  # when it was last renewed or revoked
    # Revoking empties the rest.
    sql.Column("issue", sql.String, nullable=False),  # the subject of the client's certificate
    sql.Column("visitor", sql.LargeBinary, index=True),  # a hash of her code
    sql.Column("site", sql.String),
    sql.Column("client", sql.String),  # her certificate
    sql.Column("server", sql.LargeBinary),  # the tenant's certificate and key, sealed
)
_REVOKED = {"issue": "", "visitor": None, "site": None, "client": None, "server": None}


class Full(Exception):
    """The visitor has MAX_NAMES."""


class Pseudonym(NamedTuple):
    label: str
    tenant: int
    site: str
    issue: str
    expires: int


_PSEUDONYM = sql.select(*(NAMES.c[name] for name in Pseudonym._fields))


def _hashed(code: str) -> bytes:
    return hashlib.sha256(code.encode()).digest()


class Registry:
    def __init__(self, settings: config.Store) -> None:
        self.settings = settings
        try:
            url = database.locate(settings.database, settings.path.parent)
        except ValueError as error:
            raise InputError(f"{settings.path}: database is wrong: {error}") from None
        self.authority = authority.Authority(settings.state, settings.domain)
        self._cipher = AESGCM(names.derive(self.authority.secret, "database"))
        self._database = database.Database(url, "pseudonyms", _TABLES)
        self.close = self._database.close
        with self._database.writing() as connection:
            if not connection.scalar(sql.select(sql.func.count()).select_from(KEYS)):
                self._add_key(connection, 1, made=0)
        try:
            self.name_keys()
        except InvalidTag:
            cure = "copy that folder from the store that made the database"
            raise InputError(f"{settings.state}: is not {self._database.name}'s; {cure}") from None

    def _seal(self, data: bytes, place: str) -> bytes:
        nonce = secrets.token_bytes(12)
        return nonce + self._cipher.encrypt(nonce, data, place.encode())

    def _open(self, sealed: bytes, place: str) -> bytes:
        return self._cipher.decrypt(sealed[:12], sealed[12:], place.encode())

    def _add_key(self, connection: sql.Connection, number: int, made: int) -> None:
        sealed = self._seal(names.new_key(), "key")
        connection.execute(KEYS.insert().values(number=number, sealed=sealed, made=made))

    def name_keys(self) -> list[bytes]:
        """The newest is first."""
        with self._database.reading() as connection:
            rows = connection.execute(KEYS.select().order_by(KEYS.c.number.desc()))
            return [self._open(row.sealed, "key") for row in rows]

    def rotate(self) -> int:
        """Add a key for new names, and drop those that no name needs. Return how many there are."""
        now = int(time.time())
        with self._database.writing() as connection:
            rows = connection.execute(KEYS.select().order_by(KEYS.c.number)).all()
            for row, later in zip(rows, rows[1:], strict=False):
                needed = sql.exists().where(NAMES.c.key == row.number, NAMES.c.issue != "")
                if later.made < now - 3600 and not connection.scalar(sql.select(needed)):
                    connection.execute(KEYS.delete().where(KEYS.c.number == row.number))
            count = connection.scalar(sql.select(sql.func.count()).select_from(KEYS)) or 0
            if count >= names.MAX_KEYS:
                raise InputError(f"names still use {count} keys, the most allowed; rotate later")
            self._add_key(connection, rows[-1].number + 1, now)
        return count + 1

    def capability_key(self, tenant: int) -> bytes:
        return names.derive(self.authority.secret, f"capability {tenant}")

    def bookmark(self, pseudonym: Pseudonym, path: str = "/") -> str:
        name = f"{pseudonym.label}.{self.settings.domain}"
        capability = names.capability(self.capability_key(pseudonym.tenant), name)
        return f"{config.Origin(name, self.settings.port)}/.pacer/{capability}{path}"

    def _issue(self, label: str) -> tuple[dict[str, Any], authority.Bundle]:
        issued = self.authority.issue(label, DAYS)
        return {
            "issue": issued.subject,
            "expires": (int(time.time()) // 86400 + DAYS) * 86400,
            "client": issued.client,
            "server": self._seal(issued.server.encode(), label),
        }, issued.bundle

    def owned(self, code: str) -> list[Pseudonym]:
        with self._database.reading() as connection:
            return self._owned(connection, code)

    def _owned(self, connection: sql.Connection, code: str) -> list[Pseudonym]:
        query = _PSEUDONYM.where(NAMES.c.visitor == _hashed(code)).order_by(NAMES.c.site)
        return [Pseudonym._make(row) for row in connection.execute(query)]

    def register(
        self, code: str, tenant: config.Tenant
    ) -> tuple[Pseudonym, authority.Bundle | None]:
        """A visitor has one name for a site. If she has it already, there is no new file."""
        now = time.time()
        with self._database.writing() as connection:
            owned = self._owned(connection, code)
            for each in owned:
                if each.tenant == tenant.number and each.site in tenant.names:
                    return each, None
            if len(owned) >= MAX_NAMES:
                raise Full
            usable = KEYS.select().where(KEYS.c.made <= int(now) - NEW_KEY_AFTER)
            key = connection.execute(usable.order_by(KEYS.c.number.desc()).limit(1)).one()
            label = names.new_label(self._open(key.sealed, "key"), tenant.number)
            row, bundle = self._issue(label)
            row |= {"label": label, "tenant": tenant.number, "site": tenant.names[0]}
            connection.execute(NAMES.insert(), row | {"visitor": _hashed(code), "key": key.number})
        return Pseudonym(*(row[name] for name in Pseudonym._fields)), bundle

    def _change(self, label: str, only_if: sql.ColumnElement[bool], values: dict[str, Any]) -> bool:
        update = NAMES.update().where(NAMES.c.label == label, only_if)
        with self._database.writing() as connection:
            update = update.values(changed=int(time.time()), **values)
            return bool(connection.execute(update).rowcount)

    def renew(self, pseudonym: Pseudonym) -> tuple[Pseudonym, authority.Bundle | None]:
        """The name and its bookmark stay, and the old file stops working."""
        row, bundle = self._issue(pseudonym.label)
        if not self._change(pseudonym.label, NAMES.c.issue == pseudonym.issue, row):
            return pseudonym, None
        return pseudonym._replace(issue=row["issue"], expires=row["expires"]), bundle

    def revoke(self, label: str) -> bool:
        return self._change(label, NAMES.c.issue != "", _REVOKED)

    def revoke_named(self, text: str) -> None:
        """For the operator, who may give a name or a whole bookmark."""
        with suppress(ValueError):
            label = names.label_of(sites.parse_pasted(text).host, self.settings.domain)
            if label and self.revoke(label):
                return
        raise InputError(f"that is no live pseudonym under {self.settings.domain}; check it")

    def forget_expired(self) -> None:
        with self._database.writing() as connection:
            connection.execute(NAMES.delete().where(NAMES.c.expires < int(time.time()) - GRACE))

    def changes(self, since: int, tenant: int | None) -> dict[str, str]:
        """The issues of a tenant's renewed and revoked names, or with None, all revoked names."""
        which = NAMES.c.issue == "" if tenant is None else NAMES.c.tenant == tenant
        query = sql.select(NAMES.c.label, NAMES.c.issue).where(NAMES.c.changed >= since, which)
        with self._database.reading() as connection:
            return {row.label: row.issue for row in connection.execute(query)}

    def credentials(self, label: str, tenant: config.Tenant) -> dict[str, str]:
        """What a tenant needs to serve one of its own names. Empty for any other."""
        with self._database.reading() as connection:
            row = connection.execute(NAMES.select().where(NAMES.c.label == label)).first()
        # A number that has passed to another site brings none of the old site's visitors.
        if not row or row.tenant != tenant.number or row.site not in tenant.names:
            return {}
        server = self._open(row.server, label).decode()
        return {"issue": row.issue, "client": row.client, "server": server}
