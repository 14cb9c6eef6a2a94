"""What the tenant does at home. Each change is one transaction, with its entry in the log."""

import os
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ..base import textfile
from ..base.errors import InputError
from ..base.log import say
from ..base.tomlfile import quote
from ..runtime.keynode import MAX_SECRET
from ..service import certificates
from . import authority, master, settings
from .centre import context
from .records import (
    Records,
    credentials,
    grants,
    nodes,
    policies,
    revocations,
    revoked,
    sightings,
    versions,
)

MAX_KEYS = 256  # for one group
MAX_VERSIONS = 4  # of one key, in use at once
MAX_CHAIN = 10


def create(path: Path, host: str, role: str, manufacturers: Sequence[Path]) -> None:
    """Write a new centre's files. A master key that is there already is kept."""
    if path.exists():
        raise InputError(f"{path} exists; edit it, or name another with --config")
    if role != "centre" and not manufacturers:
        raise InputError("name the CA certificates of your TPMs' makers with --manufacturers FILE")
    makers = [each for file in manufacturers for each in certificates.read_chain(file)]
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path.parent}: {error.strerror}; name another with --config") from None
    if makers:
        textfile.write_text(path.with_name("manufacturers.pem"), certificates.pem(*makers))
    if not path.with_name("master.key").exists():
        textfile.write_text(path.with_name("master.key"), master.generate(), 0o600)
    lines = f'format = {settings.FORMAT}\nrole = "{role}"\naddress = {quote(host)}\n'
    textfile.write_text(path, lines, 0o600)
    for file in (path.with_name("master.key"), path.parent):  # before any key is sealed under it
        os.fsync(descriptor := os.open(file, os.O_RDONLY))
        os.close(descriptor)


def card(records: Records) -> settings.Card:
    ours = records.master
    return settings.Card(records.home.address, ours.ca.certificate, ours.statements.public_key())


def _needs(records: Records, role: str) -> None:
    if records.home.role not in ("both", role):
        raise InputError(f"{records.home.path}: this is the {records.home.role}; ask the {role}")


def _must_have(db: sql.Connection, kind: str, name: str, *columns: sql.Column[Any]) -> None:
    if not any(db.scalar(sql.select(column).where(column == name).limit(1)) for column in columns):
        raise InputError(f"there is no {kind} {name}; see `pacer keys list`")


def _check_group(db: sql.Connection, group: str) -> None:
    if group in revoked(db, "group"):
        raise InputError(f"the group {group} has been revoked for good; choose another name")


def invite(records: Records, name: str, group: str, ek: str | None) -> str:
    """The node's configuration. A node that is invited again loses its old credentials."""
    _needs(records, "authority")
    if records.home.role == "both":
        cards = card(records).toml("centre")
    elif records.home.centre:
        cards = f"{records.home.centre.toml('centre')}\n{card(records).toml('authority')}"
    else:
        raise InputError(f"{records.home.path}: lacks [centre]; add its `pacer keys card`")
    invitation = secrets.token_urlsafe(32)
    with records.writing() as db:
        _check_group(db, group)
        node = db.execute(nodes.select().where(nodes.c.name == name)).first()
        if node and node.ek and not node.revoked:
            raise InputError(f"the node {name} exists; choose another name, or revoke it first")
        owner = ek and db.scalar(sql.select(nodes.c.name).where(nodes.c.ek == ek))
        if owner and owner != name:
            raise InputError(f"that EK belongs to the node {owner}; invite it by that name")
        db.execute(nodes.delete().where(nodes.c.name == name))
        db.execute(credentials.delete().where(credentials.c.node == name))
        row = {"name": name, "group": group, "ek": ek, "revoked": False, "invited": time.time()}
        db.execute(nodes.insert(), row | {"invitation": authority.hashed(invitation)})
        records.note(db, "invitation", node=name, group=group, ek=ek)
    users = '# The users, beside root, who may sign with TLS keys.\n# users = ["www-data"]\n'
    return f'format = {settings.FORMAT}\ninvitation = "{invitation}"\n{users}\n{cards}'


def _add(records: Records, name: str, key: bytes, chain: str, overlap: float) -> str:
    _needs(records, "centre")
    version, now, ours = secrets.token_hex(16), time.time(), versions.c.name == name
    with records.writing() as db:
        db.execute(versions.delete().where(versions.c.ends < now))
        earlier: Sequence[str] = db.scalars(sql.select(versions.c.certificates).where(ours)).all()
        if earlier and bool(earlier[0]) != bool(chain):
            kind = (
                "TLS key; give its --certificate" if earlier[0] else "secret; choose another name"
            )
            raise InputError(f"{name} is a {kind}")
        in_tpm = grants.select().where(grants.c.key == name, grants.c.store == "tpm")
        if not chain and db.execute(in_tpm).first():
            raise InputError(f"{name} is granted to the TPM store; give its --certificate")
        if len(earlier) >= MAX_VERSIONS and overlap:
            cure = "wait, or end them now with --overlap 0s"
            raise InputError(f"{MAX_VERSIONS} versions of {name} are in use; {cure}")
        later = versions.c.ends.is_(None) | (versions.c.ends > now + overlap)
        db.execute(versions.update().where(ours, later).values(ends=now + overlap))
        sealed = master.seal(records.master.at_rest, key, context(name, version))
        row = {"id": version, "name": name, "sealed": sealed, "certificates": chain}
        db.execute(versions.insert(), row)
        records.note_change(db, "key", name=name, version=version[:8])
    return version


def add_key(records: Records, name: str, key: Path, chain: Path, overlap: float) -> str:
    private = certificates.read_pair(chain, key).key
    if isinstance(private, rsa.RSAPrivateKey):
        supported = private.key_size in (2048, 3072, 4096)
    else:
        supported = private.curve.name in ("secp256r1", "secp384r1")
    if not supported:
        raise InputError(f"{key}: not supported; use RSA-2048, -3072 or -4096, P-256 or P-384")
    if len(found := certificates.read_chain(chain)) > MAX_CHAIN:
        raise InputError(f"{chain}: more than {MAX_CHAIN} certificates; keep only this key's chain")
    if (end := found[0].not_valid_after_utc) < datetime.now(UTC):
        raise InputError(f"{chain}: expired on {end:%Y-%m-%d}; renew it first")
    der = private.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return _add(records, name, der, certificates.pem(*found), overlap)


def add_secret(records: Records, name: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            secret = file.read(MAX_SECRET + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the name and its permissions") from None
    if not 0 < len(secret) <= MAX_SECRET:
        raise InputError(f"{path}: a secret has from 1 to {MAX_SECRET:,} bytes; is it the file?")
    if b"PRIVATE KEY-----" in secret and b"-----BEGIN" in secret:
        say(f"{path} is stored as a plain secret; for a TLS key, give its --certificate")
    return _add(records, name, secret, "", 0)


def _credential(db: sql.Connection, start: str) -> str:
    """The one credential that begins so."""
    columns = sightings.c.credential, credentials.c.id
    queries = (sql.select(c).where(c.startswith(start, autoescape=True)) for c in columns)
    found = {row[0] for query in queries for row in db.execute(query)}
    if len(found) != 1 or len(start) < 8:
        cure = "for a credential, copy at least 8 of its digits from `pacer keys log`"
        raise InputError(f"nothing here, or more than one thing, is called {start}; {cure}")
    return str(found.pop())


def record(records: Records, name: str, node: str, like: str | None) -> dict[str, str]:
    """Make a policy of a node's last verified quote. It gets the grants of `like`."""
    _needs(records, "centre")
    with records.writing() as db:
        if db.scalar(sql.select(policies.c.name).where(policies.c.name == name)):
            raise InputError(f"the policy {name} exists; choose another name")
        if db.scalar(sql.select(nodes.c.name).where(nodes.c.name == node)):
            held = list(db.scalars(sql.select(credentials.c.id).where(credentials.c.node == node)))
        else:
            held = [_credential(db, node)]
        source = sightings.c.credential.in_(held)
        query = sightings.select().where(source).order_by(sightings.c.nonce.desc())
        if not (seen := db.execute(query).first()):
            raise InputError(f"{node} has not attested; start `pacer keys node` there")
        if seen.credential in revoked(db, "credential") or seen.group in revoked(db, "group"):
            raise InputError(f"{node} has been revoked; record a node that you trust")
        db.execute(policies.insert().values(name=name, pcrs=seen.pcrs))
        if like:
            _must_have(db, "policy", like, policies.c.name)
            for row in db.execute(grants.select().where(grants.c.policy == like)).all():
                db.execute(grants.insert(), row._asdict() | {"policy": name})
        facts = {"name": name, "credential": seen.credential, "like": like, "pcrs": seen.pcrs}
        records.note_change(db, "policy", **facts)
    return dict(seen.pcrs)


def grant(records: Records, key: str, group: str, chosen: Sequence[str], store: str) -> None:
    """Replaces what the group was granted of this key."""
    _needs(records, "centre")
    with records.writing() as db:
        _check_group(db, group)
        _must_have(db, "key", key, versions.c.name)
        chain = db.scalar(sql.select(versions.c.certificates).where(versions.c.name == key))
        if store == "tpm" and not chain:
            raise InputError(f"{key} is a secret, which programs must read; leave out --store")
        db.execute(grants.delete().where(grants.c.group == group, grants.c.key == key))
        others = db.execute(grants.select().where(grants.c.group == group))
        if len({row.key for row in others}) >= MAX_KEYS:
            raise InputError(f"the group {group} has {MAX_KEYS} keys, the most; start another")
        for policy in set(chosen):
            _must_have(db, "policy", policy, policies.c.name)
            db.execute(grants.insert().values(group=group, key=key, policy=policy, store=store))
        records.note_change(db, "rule", key=key, group=group, policies=chosen, store=store)


def revoke(records: Records, kind: str, name: str, group: str | None = None) -> None:
    """With a group, a key is taken only from that group."""
    if group and kind != "key":
        raise InputError("--group goes only with `revoke key`")
    if kind != "credential":
        _needs(records, "authority" if kind == "node" else "centre")
    with records.writing() as db:
        if kind == "credential":
            authority.revoke_credentials(records, db, [_credential(db, name)])
            return
        if kind == "node":
            _must_have(db, kind, name, nodes.c.name)
            authority.revoke_credentials(records, db, authority.bar(records, db, name))
            return
        if kind == "group":
            _must_have(db, kind, name, grants.c.group, nodes.c.group, sightings.c.group)
            if name not in revoked(db, kind):
                db.execute(revocations.insert().values(kind=kind, name=name))
        elif kind == "policy":
            _must_have(db, kind, name, policies.c.name)
            db.execute(policies.delete().where(policies.c.name == name))
            db.execute(grants.delete().where(grants.c.policy == name))
        elif group:
            ours = grants.delete().where(grants.c.key == name, grants.c.group == group)
            if not db.execute(ours).rowcount:
                raise InputError(f"the group {group} has no key {name}; see `pacer keys list`")
        else:
            _must_have(db, kind, name, versions.c.name)
            db.execute(versions.delete().where(versions.c.name == name))
        records.note_change(db, "revocation", **{kind: name}, **({"from": group} if group else {}))
