"""The identity authority. It sees each node's EK, and vouches only for the node's group."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sql
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.x509 import verification

from ..service import certificates
from ..service.web import Limiter, Refusal
from . import attestation
from .messages import Admission, Application, Credential, Revocations, Signed, digest
from .records import Records, credentials, nodes, revocations, revoked

DAY = 86400
INVITATION_DAYS = 7  # to be used for the first time
CREDENTIAL_DAYS = 30
EK_USAGE = x509.ObjectIdentifier("2.23.133.8.1")


def hashed(invitation: str) -> str:
    return hashlib.sha256(invitation.encode(errors="replace")).hexdigest()


def summary(ids: Iterable[str]) -> bytes:
    return digest(*(each.encode() for each in sorted(ids)))


def revoke_credentials(records: Records, db: sql.Connection, ids: Iterable[str]) -> None:
    """Where we know who holds one, revoke that node too, or it would just ask for another."""
    known = revoked(db, "credential")
    waiting = sorted(set(ids) - known)
    while waiting:
        if (one := waiting.pop()) in known:
            continue
        known.add(one)
        db.execute(revocations.insert().values(kind="credential", name=one))
        records.note_change(db, "revocation", credential=one)
        if holder := db.scalar(sql.select(credentials.c.node).where(credentials.c.id == one)):
            waiting += bar(records, db, holder)


def bar(records: Records, db: sql.Connection, node: str) -> list[str]:
    """Keep a node from joining again, and return its credentials that have not expired."""
    active = nodes.update().where(nodes.c.name == node, ~nodes.c.revoked)
    if db.execute(active.values(revoked=True)).rowcount:
        records.note_change(db, "revocation", node=node)
    live = credentials.c.node == node, credentials.c.expires > time.time()
    return list(db.scalars(sql.select(credentials.c.id).where(*live)))


def _for_an_ek(_policy: object, _leaf: object, usage: x509.ExtendedKeyUsage | None) -> None:
    """A maker's CA may also vouch for keys that are in no TPM, such as those of its servers."""
    if usage is not None and EK_USAGE not in usage:
        raise ValueError("not for an EK")


class Authority:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._limiter = Limiter(1 / 10, 20)
        self.reload()

    def reload(self) -> str:
        makers = certificates.read_chain(self._records.home.manufacturers)
        self._makers = verification.Store(makers)
        return f"manufacturers' certificates: {len(makers)}"

    def _genuine(self, chain: list[bytes]) -> PublicKeyTypes:
        # The web's rules for extensions don't fit: an EK certificate has no name and no TLS usage.
        anything, either = (
            verification.ExtensionPolicy.permit_all(),
            verification.Criticality.AGNOSTIC,
        )
        ca = anything.require_present(x509.BasicConstraints, either, None)
        ek = anything.may_be_present(x509.ExtendedKeyUsage, either, _for_an_ek)
        builder = verification.PolicyBuilder().store(self._makers)
        verifier = builder.extension_policies(ca_policy=ca, ee_policy=ek)
        try:
            leaf, *rest = map(x509.load_der_x509_certificate, chain)
            verifier.build_client_verifier().verify(leaf, rest)
            key = leaf.public_key()
        except (verification.VerificationError, x509.InvalidVersion, ValueError):
            raise Refusal(
                "ek", "the EK certificate is not one from a trusted manufacturer"
            ) from None
        if not (
            (isinstance(key, rsa.RSAPublicKey) and key.key_size == 2048)
            or (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1")
        ):
            raise Refusal("ek", "the EK is neither RSA-2048 nor P-256")
        return key

    def _check(self, db: sql.Connection, node: sql.Row[Any], ek: str) -> None:
        if node.revoked:
            raise Refusal("node", "this node has been revoked")
        if node.group in revoked(db, "group"):
            raise Refusal("group", f"the group {node.group} has been revoked")
        if node.ek is None and time.time() > node.invited + INVITATION_DAYS * DAY:
            raise Refusal("invitation", f"the invitation was not used in {INVITATION_DAYS} days")
        owner = db.scalar(sql.select(nodes.c.name).where(nodes.c.ek == ek))
        if node.ek not in (None, ek) or owner not in (None, node.name):
            raise Refusal("ek", "this TPM is not the one that was invited")

    def join(self, application: Application) -> Admission:
        invited = nodes.select().where(nodes.c.invitation == hashed(application.invitation))
        facts = {}
        try:
            with self._records.writing() as db:
                if not (node := db.execute(invited).first()):
                    raise Refusal("invitation", "no such invitation; see `pacer keys invite`")
                self._limiter.spend(node.name)
                facts["node"] = node.name
                ek = self._genuine(application.ek_chain)
                facts["ek"] = certificates.fingerprint(ek)
                self._check(db, node, facts["ek"])
                # To the day, so that the centre can't tell from it when the node joined.
                expires = (int(time.time()) // DAY + CREDENTIAL_DAYS) * DAY
                credential = Credential(
                    id=secrets.token_hex(16), group=node.group, ak=application.ak, expires=expires
                )
                signed = Signed.by(self._records.master.statements, credential).model_dump_json()
                admission = attestation.admission(ek, application.ak, signed.encode())
                db.execute(nodes.update().where(nodes.c.name == node.name).values(ek=facts["ek"]))
                row = {"id": credential.id, "node": node.name, "expires": expires}
                db.execute(credentials.insert(), row)
                self._records.note(db, "join", **facts, credential=credential.id)
                return admission
        except Refusal as refusal:
            self._records.note_refusal(refusal, **facts)
            raise

    def exchange(self, signed: Signed) -> Revocations:
        """Take a separate centre's revoked credentials, and give it ours."""
        if not (centre := self._records.home.centre):
            raise Refusal("revocations", "this authority has no [centre] in its configuration")
        theirs = signed.open(centre.key, Revocations)
        with self._records.writing() as db:
            revoke_credentials(self._records, db, theirs.credentials or [])
            ours = revoked(db, "credential")
        same = summary(ours) == theirs.summary
        return Revocations(summary=summary(ours), credentials=None if same else list(ours))
