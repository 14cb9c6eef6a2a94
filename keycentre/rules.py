"""Which group may have which key under which measurements, as of one revision."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

import sqlalchemy as sql

from ..service.web import Refusal
from .attestation import pcr_digest
from .messages import Pcrs, digest
from .records import grants, policies, revision, revoked, versions


class Entitlement(NamedTuple):
    tag: bytes
    version: sql.Row[Any]
    store: str
    policy: str
    pcrs: Pcrs


def to_json(pcrs: Pcrs) -> dict[str, str]:
    return {str(number): value.hex() for number, value in sorted(pcrs.items())}


def holdings(entitlements: list[Entitlement]) -> bytes:
    """Changes when a node has something to fetch or to drop."""
    return digest(*(each.tag + bytes([each.version.ends is None]) for each in entitlements))


class Rules:
    def __init__(self, db: sql.Connection) -> None:
        self.revision = revision(db)
        self._credentials, self._groups = revoked(db, "credential"), revoked(db, "group")
        self._granted: dict[str, list[Entitlement]] = defaultdict(list)
        query = (
            sql.select(versions, grants, policies.c.pcrs)
            .join_from(grants, versions, versions.c.name == grants.c.key)
            .join(policies, policies.c.name == grants.c.policy)
            .order_by(versions.c.id, grants.c.store.desc(), grants.c.policy)
        )
        for row in db.execute(query):
            pcrs = {int(number): bytes.fromhex(value) for number, value in row.pcrs.items()}
            store = row.store if row.certificates else "secret"
            tag = digest(row.id.encode(), store.encode(), bytes(sorted(pcrs)), pcr_digest(pcrs))
            self._granted[row.group].append(Entitlement(tag, row, store, row.policy, pcrs))

    def check_standing(self, credential: str, group: str) -> None:
        if credential in self._credentials:
            raise Refusal("revoked", "this credential, or the node that holds it, has been revoked")
        if group in self._groups:
            raise Refusal("group", f"the group {group} has been revoked")

    def entitlements(self, credential: str, group: str, pcrs: Pcrs) -> list[Entitlement]:
        """At least one, or a Refusal. Where two policies fit, a grant for the TPM wins."""
        self.check_standing(credential, group)
        now, found = time.time(), dict[str, Entitlement]()
        live = [e for e in self._granted.get(group, []) if (e.version.ends or now) >= now]
        if not live:
            raise Refusal("grant", f"the group {group} is granted no key; see `pacer keys grant`")
        for each in live:
            if each.pcrs.items() <= pcrs.items():
                found.setdefault(each.version.id, each)
        if found:
            return list(found.values())
        misses = [([n for n in e.pcrs if e.pcrs[n] != pcrs.get(n)], e.policy) for e in live]
        numbers, policy = min(misses, key=lambda miss: len(miss[0]))
        where = ", ".join(map(str, numbers))
        raise Refusal("measurements", f"the nearest policy, {policy}, differs in PCR {where}")
