"""The centre: checks a node's evidence, and leases it the keys of its group."""

import asyncio
import hmac
import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sql
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from prometheus_client import CollectorRegistry, Counter, Gauge

from ..service.web import Limiter, Refusal
from . import attestation
from .master import unseal
from .messages import (
    Challenge,
    Credential,
    Evidence,
    Item,
    Lease,
    News,
    Receipt,
    Signed,
    Watch,
    digest,
)
from .records import Records, revision, sightings
from .rules import Entitlement, Rules, holdings, to_json

NONCE_SECONDS = 60  # a slow TPM takes several to answer

_OURS = sightings.c.credential == sql.bindparam("id")
_LAST_NONCE = sql.select(sightings.c.nonce).where(_OURS)
_SEEN_AGAIN = sightings.update().where(_OURS)


class Centre:
    def __init__(
        self, records: Records, authority: Ed25519PublicKey, registry: CollectorRegistry
    ) -> None:
        self._records, self._master, self._authority = records, records.master, authority
        self._lessor = attestation.Lessor(self._master.leases)
        self._limiter = Limiter(5, 100)
        # At most one watch for each credential, and the loop that it waits in.
        self._watches: dict[str, asyncio.Future[None]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        with records.reading() as db:
            self._rules = Rules(db)
        self._announced = self._rules
        self._leases = Counter(
            "pacer_keys_leases", "Leases given: a grant or a renewal", ["event"], registry=registry
        )
        watching = Gauge("pacer_keys_watching", "Nodes that wait for news", registry=registry)
        watching.set_function(lambda: len(self._watches))

    def _fresh_rules(self, db: sql.Connection) -> Rules:
        """Only in a writer's turn, so that older rules never replace newer ones."""
        if revision(db) != self._rules.revision:
            self._rules = Rules(db)
        return self._rules

    def poll(self) -> None:
        """Take up what commands and other centres have changed, and tell the nodes."""
        with self._records.writing() as db:
            rules = self._fresh_rules(db)
        if rules is not self._announced and self._loop:
            self._loop.call_soon_threadsafe(self._wake, None)
        self._announced = rules

    def close(self) -> None:
        """End the watches, so that the server can stop."""
        self._closed = True
        if self._loop:
            self._loop.call_soon_threadsafe(self._wake, None)

    def _wake(self, credential: str | None) -> None:
        for each in [credential] if credential else list(self._watches):
            if (waiter := self._watches.pop(each, None)) and not waiter.done():
                waiter.set_result(None)

    def _member(self, signed: Signed) -> Credential:
        credential = signed.open(self._authority, Credential)
        self._limiter.spend(credential.id)
        if credential.expires < time.time():
            raise Refusal("credential", "the credential has expired")
        return credential

    def _nonce(self, credential: Credential, stamp: bytes) -> bytes:
        """The time under a MAC. So a challenge makes no state, and any centre can check it."""
        parts = digest(stamp, credential.id.encode(), bytes(self._records.home.pcrs))
        return stamp + hmac.digest(self._master.nonces, parts, "sha256")

    def challenge(self, signed: Signed) -> Challenge:
        try:
            nonce = self._nonce(self._member(signed), time.time_ns().to_bytes(8))
        except Refusal as refusal:
            self._records.note_refusal(refusal)
            raise
        return Challenge(nonce=nonce, pcrs=self._records.home.pcrs)

    def _nonce_time(self, credential: Credential, evidence: Evidence) -> int:
        stamp = evidence.nonce[:8]
        if not hmac.compare_digest(evidence.nonce, self._nonce(credential, stamp)):
            raise Refusal("nonce", "the nonce was not made for this credential")
        if abs(time.time() - int.from_bytes(stamp) / 1e9) > NONCE_SECONDS:
            raise Refusal("nonce", f"the nonce is more than {NONCE_SECONDS} s old")
        if sorted(evidence.pcrs) != self._records.home.pcrs:
            raise Refusal("quote", "the quote is not over the PCRs that the challenge named")
        return int.from_bytes(stamp)

    def _decide(self, credential: Credential, evidence: Evidence, nonce: int) -> list[Entitlement]:
        """A refused node's measurements are kept too, so that they can become a policy."""
        with self._records.writing() as db:
            last = db.scalar(_LAST_NONCE, {"id": credential.id})
            if last is not None and nonce <= last:
                raise Refusal("nonce", "the nonce has been used; this quote is a replay")
            refusal, found = None, []
            try:
                rules = self._fresh_rules(db)
                found = rules.entitlements(credential.id, credential.group, evidence.pcrs)
            except Refusal as caught:
                refusal = caught
            ends = time.time() + self._records.home.lease if found else 0
            seen = {"group": credential.group, "nonce": nonce, "pcrs": to_json(evidence.pcrs)}
            if last is None:
                db.execute(sightings.insert(), seen | {"credential": credential.id, "ends": ends})
            else:
                db.execute(_SEEN_AGAIN, seen | {"id": credential.id, "ends": ends})
            for event, held in (("grant", False), ("renewal", True)):
                chosen = [each for each in found if (each.tag in evidence.held) == held]
                if keys := [f"{e.version.name}/{e.version.id[:8]}/{e.store}" for e in chosen]:
                    facts = {"credential": credential.id, "group": credential.group, "keys": keys}
                    self._records.note(db, event, **facts)
                    self._leases.labels(event).inc()
        if refusal:
            raise refusal
        return found

    def _item(self, each: Entitlement, evidence: Evidence, delivery_key: Any) -> Item:
        version, parcel = each.version, None
        if each.tag not in evidence.held:
            key = unseal(self._master.at_rest, version.sealed, context(version.name, version.id))
            parcel = self._lessor.wrap(
                delivery_key, each.tag, each.pcrs, each.store, key, version.certificates
            )
        return Item(
            tag=each.tag,
            name=version.name,
            version=version.id,
            store=each.store,  # type: ignore[arg-type]
            current=version.ends is None,
            pcrs=sorted(each.pcrs),
            permit=self._lessor.permit(evidence.session, self._records.home.lease, each.tag),
            parcel=parcel,
        )

    def lease(self, evidence: Evidence) -> Lease:
        facts: dict[str, str] = {}
        try:
            credential = self._member(evidence.credential)
            facts = {"credential": credential.id, "group": credential.group}
            nonce = self._nonce_time(credential, evidence)
            delivery_key = attestation.verify(evidence, credential.ak)
            found = self._decide(credential, evidence, nonce)
        except Refusal as refusal:
            self._records.note_refusal(refusal, **facts)
            raise
        receipt = Receipt(
            credential=credential.id,
            group=credential.group,
            pcrs=evidence.pcrs,
            holdings=holdings(found),
            expires=time.time() + self._records.home.lease,
        )
        return Lease(
            seconds=self._records.home.lease,
            signer=self._lessor.public,
            items=[self._item(each, evidence, delivery_key) for each in found],
            receipt=Signed.by(self._master.statements, receipt),
        )

    async def watch(self, watch: Watch) -> News:
        """A change wakes every watch, but only the nodes that it touches hear of it."""
        receipt = watch.receipt.open(self._master.statements.public_key(), Receipt)
        self._limiter.spend(receipt.credential)
        if receipt.expires < time.time():
            raise Refusal("receipt", "the lease is over")
        loop = self._loop = asyncio.get_running_loop()
        deadline = loop.time() + watch.seconds
        self._wake(receipt.credential)
        while True:
            found = self._rules.entitlements(receipt.credential, receipt.group, receipt.pcrs)
            if holdings(found) != receipt.holdings:
                return News(keep=[each.version.name for each in found])
            if self._closed:
                raise Refusal("stopping", "the centre is stopping", 503)
            if loop.time() >= deadline or receipt.credential in self._watches:
                return News(keep=None)
            waiter = self._watches[receipt.credential] = loop.create_future()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await waiter
            finally:
                if self._watches.get(receipt.credential) is waiter:
                    del self._watches[receipt.credential]


def context(name: str, version: str) -> bytes:
    """Ties a sealed key to its row."""
    return digest(name.encode(), version.encode())
