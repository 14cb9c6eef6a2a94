"""Joins, attests, renews and listens for revocations, for as long as the node runs."""

import fcntl
import hashlib
import os
import random
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing

from cryptography.hazmat.primitives.serialization import Encoding
from prometheus_client import CollectorRegistry, Counter, Gauge

from ...base.errors import PacerError, of_file
from ...base.log import say
from ...runtime import service
from ...service import certificates
from ...service.web import Refusal
from ..attestation import binding
from ..client import Client
from ..master import unseal
from ..messages import (
    Admission,
    Application,
    Challenge,
    Credential,
    Evidence,
    Lease,
    Message,
    News,
    Signed,
    Watch,
)
from ..settings import Node
from . import files, process
from .keyring import Holding, Keyring, now
from .tpm import Keys, Tpm, TpmError

# After these refusals a node drops its keys at once. After any other it keeps its lease.
FINAL = {"revoked", "group", "grant", "measurements"}
WATCH_SECONDS = 50  # under the idle time that proxies and NATs allow
RETRY_SECONDS = 1, 15
REJOIN_BEFORE = 15 * 86400  # a credential's end
REJOIN_RETRY = 3600
TEND_SECONDS = 0.2
HOOK_SECONDS = 60


class Membership(Message):
    format: int = files.FORMAT
    invitation: bytes  # its hash
    salt: bytes
    credential: Signed


def join(node: Node, tpm: Tpm) -> Membership:
    chain = certificates.read_chain(node.ek_chain) if node.ek_chain else []
    keys = tpm.derive(salt := secrets.token_bytes(32))
    application = Application(
        invitation=node.invitation,
        ek_chain=[tpm.ek_certificate(), *(each.public_bytes(Encoding.DER) for each in chain)],
        ak=keys.ak,
    )
    with closing(Client(node.authority)) as authority:
        admission = authority.call("join", application, Admission)
    signed = Signed.model_validate_json(unseal(tpm.activate(keys, admission), admission.credential))
    return Membership(invitation=_hash(node.invitation), salt=salt, credential=signed)


def _hash(invitation: str) -> bytes:
    return hashlib.sha256(invitation.encode()).digest()


def attest(
    centre: Client, tpm: Tpm, keys: Keys, credential: Signed, session: bytes, held: list[bytes]
) -> Evidence:
    challenge = centre.call("challenge", credential, Challenge)
    bound = binding(challenge.nonce, keys.delivery, session)
    pcrs, quote, certification = tpm.quote(keys, challenge.pcrs, bound)
    return Evidence(
        credential=credential,
        nonce=challenge.nonce,
        pcrs=pcrs,
        delivery_key=keys.delivery,
        session=session,
        quote=quote,
        certification=certification,
        held=held,
    )


class Agent:
    def __init__(self, node: Node, tpm: Tpm, keyring: Keyring, registry: CollectorRegistry) -> None:
        self._node, self._tpm, self._keyring = node, tpm, keyring
        self._centre = Client(node.centre)
        self._member = files.load(node.state / "membership", Membership)
        self._keys: Keys | None = None
        self._next_join = 0.0
        self._trouble: str | None = None
        self._faults: dict[str, str] = {}
        self._attempts = Counter(
            "pacer_keys_attestations", "Attempts at a lease", ["outcome"], registry=registry
        )
        left = Gauge("pacer_keys_lease_seconds", "Until the lease ends", registry=registry)
        left.set_function(self._seconds_left)

    def _seconds_left(self) -> int:
        deadline = min((each.deadline for each in self._keyring.holdings), default=0)
        return max(0, deadline - now()) // 10**9

    def _credential(self, member: Membership) -> Credential:
        return Credential.model_validate_json(member.credential.body)

    def _membership(self) -> Membership:
        """Join if we must. While the old credential lasts, an authority that is down is no loss."""
        member = self._member
        if member and member.invitation != _hash(self._node.invitation):
            member = None
        left = self._credential(member).expires - time.time() if member else 0
        if member and left > 0 and (left > REJOIN_BEFORE or time.monotonic() < self._next_join):
            return member
        try:
            fresh = join(self._node, self._tpm)
        except PacerError as error:
            if not member or left <= 0:
                raise
            say(f"the credential has not been renewed: {error}")
            self._next_join = time.monotonic() + REJOIN_RETRY
            return member
        files.save(self._node.state / "membership", fresh)
        self._member, self._keys = fresh, None
        credential = self._credential(fresh)
        say(f"joined the group {credential.group}, with the credential {credential.id}")
        return fresh

    def _renew(self) -> Lease:
        member = self._membership()
        # Whatever made us lose the keys' contexts may have voided those of the holdings too.
        held = {each.item.tag: each for each in self._keyring.holdings} if self._keys else {}
        keys = self._keys = self._keys or self._tpm.derive(member.salt)
        began, holdings, faults = now(), [], {}
        with self._tpm.lease_session() as (session, nonce):
            evidence = attest(self._centre, self._tpm, keys, member.credential, nonce, list(held))
            lease = self._centre.call("lease", evidence, Lease)
            for item in lease.items:
                ticket = self._tpm.ticket(session, nonce, lease.signer, lease.seconds, item)
                parcel = item.parcel or held[item.tag].parcel
                try:
                    context = (
                        self._tpm.receive(keys, parcel) if item.parcel else held[item.tag].context
                    )
                except TpmError as error:
                    faults[item.name] = (
                        f"{error}; if it lacks this size of key, use the process store"
                    )
                    continue
                holding = Holding(
                    item=item.model_copy(update={"parcel": None}),
                    parcel=parcel,
                    context=context,
                    ticket=ticket,
                    deadline=began + lease.seconds * 10**9,
                )
                holdings.append(holding)
        self._keyring.install(keys, holdings)
        self._faults = faults
        return lease

    def _watch(self, lease: Lease) -> None:
        """Until there is news, or it is time to renew. That varies, so that a fleet spreads out."""
        due = time.monotonic() + lease.seconds * random.uniform(0.3, 0.4)
        while (left := min(due - time.monotonic(), WATCH_SECONDS)) > 0:
            watch = Watch(receipt=lease.receipt, seconds=left)
            if (keep := self._centre.call("watch", watch, News, left).keep) is not None:
                self._keyring.keep(keep)
                return

    def _report(self, trouble: str | None) -> None:
        if trouble != self._trouble:
            say(trouble or "the lease is in order again")
        self._trouble = trouble

    def run(self, stop: threading.Event) -> None:
        pause: float = RETRY_SECONDS[0]
        while not stop.is_set():
            try:
                lease = self._renew()
                self._attempts.labels("leased").inc()
                self._report(None)
                pause = RETRY_SECONDS[0]
                self._watch(lease)
            except PacerError as error:
                refusal = error if isinstance(error, Refusal) else None
                self._attempts.labels("refused" if refusal else "failed").inc()
                self._report(f"refused: {error}" if refusal else str(error))
                if refusal and refusal.check in FINAL:
                    self._keyring.keep([])
                if isinstance(error, TpmError):
                    self._keys = None
                # A node that holds keys must be back soon, to hear of revocations.
                longest = 3 if self._keyring.holdings else RETRY_SECONDS[1]
                stop.wait(min(pause, longest) * random.uniform(0.5, 1))
                pause = min(1.5 * pause, RETRY_SECONDS[1])

    def describe(self) -> Iterator[str]:
        if self._member:
            credential = self._credential(self._member)
            yield f"credential {credential.id}, of the group {credential.group}"
        yield f"centre {self._node.centre.address}; process store {self._keyring.store_pid}"
        for item in (each.item for each in self._keyring.holdings):
            kind = "a secret" if item.store == "secret" else f"in the {item.store} store"
            age = "" if item.current else " (superseded)"
            yield f"{item.name}, version {item.version[:8]}{age}: {kind}"

    def problems(self) -> Iterator[str]:
        if self._trouble or not self._keyring.holdings:
            yield self._trouble or "no lease yet"
        for name, fault in (self._faults | self._keyring.faults).items():
            yield f"{name}: {fault}"


def _tell_servers(node: Node, changed: threading.Event) -> None:
    while changed.wait():
        changed.clear()
        try:
            (node.runtime / "changed").write_text("")  # in place, for systemd's PathChanged=
            if node.on_change:
                subprocess.run(
                    node.on_change, stdin=subprocess.DEVNULL, timeout=HOOK_SECONDS, check=True
                )
        except (OSError, subprocess.SubprocessError) as error:
            say(f"servers have not been told of the change: {error}")


def run(node: Node, stop: threading.Event) -> None:
    process.protect_memory(node.allow_swap)
    try:
        node.state.mkdir(0o700, parents=True, exist_ok=True)
        node.runtime.mkdir(0o755, parents=True, exist_ok=True)
        fcntl.flock(
            os.open(node.runtime / "lock", os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB
        )
    except BlockingIOError:
        raise PacerError(f"{node.runtime}: another node runs there") from None
    except OSError as error:
        raise of_file(error, f"{error.filename}: {error.strerror}; set state and runtime") from None
    registry, tpm = CollectorRegistry(), Tpm(node.tpm)
    with closing(Keyring(node, tpm, registry)) as keyring:
        agent = Agent(node, tpm, keyring, registry)
        threads = [
            threading.Thread(target=agent.run, args=[stop], daemon=True),
            threading.Thread(target=_tell_servers, args=[node, keyring.changed], daemon=True),
        ]
        for thread in threads:
            thread.start()
        with service.reporting(
            "keys node",
            registry,
            metrics=node.metrics,
            describe=agent.describe,
            problems=agent.problems,
            reload=lambda: "nothing; restart it to read its configuration",
        ):
            while not stop.wait(TEND_SECONDS):
                keyring.tend()
                if not all(thread.is_alive() for thread in threads) and not stop.is_set():
                    raise PacerError("the agent has failed; please report the lines above")
