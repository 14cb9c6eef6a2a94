"""What a centre or an authority holds, as tables for people to read. It shows no secret."""

import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
from cryptography import x509

from .records import Records, credentials, grants, nodes, policies, revoked, sightings, versions


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z"


def _key(row: sql.Row[Any]) -> dict[str, Any]:
    chain = row.certificates and x509.load_pem_x509_certificate(row.certificates.encode())
    return {
        "key": row.name,
        "version": row.id[:8],
        "state": f"until {_day(row.ends)}" if row.ends else "current",
        "expires": _day(chain.not_valid_after_utc.timestamp()) if chain else "never (a secret)",
    }


def _node(row: sql.Row[Any], leased: bool, joined: bool) -> dict[str, Any]:
    state = "revoked" if row.revoked else "leased" if leased else "joined" if joined else "invited"
    return {"node": row.name, "group": row.group, "state": state, "ek": row.ek or ""}


def inventory(records: Records) -> dict[str, list[dict[str, Any]]]:
    now = time.time()
    with records.reading() as db:
        live = versions.select().where(versions.c.ends.is_(None) | (versions.c.ends > now))
        barred, groups = revoked(db, "credential"), revoked(db, "group")
        seen = db.execute(sightings.select().where(sightings.c.ends > now)).all()
        leased = [row for row in seen if row.credential not in barred and row.group not in groups]
        holder = {row.id: row.node for row in db.execute(credentials.select())}
        active = {holder.get(row.credential) for row in leased}
        joined = set(holder.values())
        counts = Counter(row.group for row in leased)
        members = db.execute(nodes.select().order_by(nodes.c.name)).all()
        granted = db.execute(grants.select().order_by(*grants.c)).all()
        return {
            "keys": [_key(row) for row in db.execute(live.order_by(versions.c.name))],
            "policies": [
                {"policy": row.name, "pcrs": " ".join(f"{n}={v[:6]}" for n, v in row.pcrs.items())}
                for row in db.execute(policies.select().order_by(policies.c.name))
            ],
            "grants": [row._asdict() for row in granted],
            "groups": [
                {"group": name, "leases": "revoked" if name in groups else counts[name]}
                for name in sorted({row.group for row in [*members, *granted]} | groups)
            ],
            "nodes": [_node(row, row.name in active, row.name in joined) for row in members],
        }
