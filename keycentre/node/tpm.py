"""The node's TPM.

A TPM may have room for only three objects, so each is loaded for one use, from a saved context.
Contexts and tickets are encrypted or signed by the TPM, and die when it is reset.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from cryptography import x509
from tpm2_pytss import (
    ESAPI,
    ESYS_TR,
    TPM2_ALG,
    TPM2_CAP,
    TPM2_CC,
    TPM2_HC,
    TPM2_RH,
    TPM2_SE,
    TPM2_ST,
    TPM2B_PUBLIC,
    TPM2B_TIMEOUT,
    TPMA_SESSION,
    TPML_DIGEST,
    TPMS_CONTEXT,
    TPMT_SIG_SCHEME,
    TPMT_SIGNATURE,
    TPMT_SYM_DEF,
    TPMT_SYM_DEF_OBJECT,
    TPMT_TK_AUTH,
    TPMT_TK_HASHCHECK,
    TSS2_Exception,
    utils,
)

from ...base.errors import PacerError
from ...service.certificates import fingerprint
from .. import attestation
from ..attestation import read, selection
from ..messages import Admission, Attested, Item, Message, Parcel, Pcrs

HASHES = {32: TPM2_ALG.SHA256, 48: TPM2_ALG.SHA384, 64: TPM2_ALG.SHA512}
SCHEMES = {"ecdsa": TPM2_ALG.ECDSA, "pkcs1": TPM2_ALG.RSASSA, "pss": TPM2_ALG.RSAPSS}


class TpmError(PacerError):
    pass


class Keys(Message):
    """The attestation key and the delivery key: public halves, and contexts."""

    ak: bytes
    ak_context: bytes
    delivery: bytes
    delivery_context: bytes


class Ticket(Message):
    """The TPM's note that it has seen a permit, and when that ends by its own timer."""

    signer: bytes
    timeout: bytes
    proof: bytes


class Tpm:
    """Any thread may call it."""

    def __init__(self, tcti: str) -> None:
        self._tcti, self._lock = tcti, threading.RLock()
        self._esys: Any = None

    def _connect(self) -> None:
        self._esys = ESAPI(self._tcti)
        # With no resource manager, what a killed agent had loaded is still there.
        for first in (TPM2_HC.TRANSIENT_FIRST, TPM2_HC.LOADED_SESSION_FIRST):
            # A field points into its structure, and does not keep that alive.
            _, found = self._esys.get_capability(TPM2_CAP.HANDLES, first, 64)
            for handle in found.data.handles:
                with suppress(TSS2_Exception):
                    self._esys.flush_context(self._esys.tr_from_tpmpublic(handle))

    def close(self) -> None:
        with self._lock:
            if self._esys:
                self._esys.close()
            self._esys = None

    @contextmanager
    def _turn(self, doing: str) -> Iterator[ExitStack]:
        """The TPM to ourselves. What the stack holds is flushed at the end."""
        with self._lock:
            try:
                if not self._esys:
                    self._connect()
                with ExitStack() as stack:
                    yield stack
            except TSS2_Exception as error:
                if error.rc >> 16:  # from the library, not the TPM, so the connection is in doubt
                    self.close()
                raise TpmError(f"the TPM at {self._tcti} can't {doing}: {error}") from None

    def _flush(self, handle: Any) -> None:
        with suppress(TSS2_Exception):
            self._esys.flush_context(handle)

    def _kept(self, stack: ExitStack, handle: Any) -> Any:
        stack.callback(self._flush, handle)
        return handle

    def _load(self, stack: ExitStack, context: bytes) -> Any:
        return self._kept(stack, self._esys.context_load(read(TPMS_CONTEXT, context)))

    def _session(self, salt: Any = ESYS_TR.NONE) -> Any:
        cipher = TPMT_SYM_DEF.parse("aes128cfb")
        return self._esys.start_auth_session(
            salt, ESYS_TR.NONE, TPM2_SE.POLICY, cipher, TPM2_ALG.SHA256
        )

    def _primary(self, stack: ExitStack, template: Any, hierarchy: Any) -> tuple[Any, Any]:
        handle, public, *_ = self._esys.create_primary(None, template, hierarchy)
        return self._kept(stack, handle), public

    def _ek(self) -> tuple[bytes, Any]:
        for kind in ("EK-ECC256", "EK-RSA2048"):
            certificate, template = utils.create_ek_template(kind, utils.NVReadEK(self._esys))
            if certificate:
                return certificate, template
        raise TpmError(f"the TPM at {self._tcti} has no certificate for a P-256 or RSA-2048 EK")

    def ek_certificate(self) -> bytes:
        with self._turn("read its EK certificate"):
            der = self._ek()[0]
        # Some makers pad it. Its length is in the two bytes after 30 82.
        return der[: 4 + int.from_bytes(der[2:4])]

    def ek_fingerprint(self) -> str:
        return fingerprint(x509.load_der_x509_certificate(self.ek_certificate()).public_key())

    def derive(self, salt: bytes) -> Keys:
        """The same salt gives the same keys, and another gives keys that nobody can link to them.

        They are the owner's, because then quotes hide the TPM's firmware version and reset count.
        """
        fields = {}
        templates = {"ak": attestation.ak_template(), "delivery": attestation.delivery_template()}
        for name, template in templates.items():
            with self._turn("make a key under its owner") as stack:
                template.publicArea.unique.ecc.x = salt
                handle, public = self._primary(stack, template, ESYS_TR.OWNER)
                fields[name] = public.marshal()
                fields[f"{name}_context"] = self._esys.context_save(handle).marshal()
        return Keys(**fields)

    def activate(self, keys: Keys, admission: Admission) -> bytes:
        with self._turn("activate the credential") as stack:
            ek, _ = self._primary(stack, self._ek()[1], ESYS_TR.ENDORSEMENT)
            ak, session = self._load(stack, keys.ak_context), self._kept(stack, self._session())
            self._esys.policy_secret(ESYS_TR.ENDORSEMENT, session, b"", b"", b"", 0)
            blob, seed = admission.blob, admission.seed
            return bytes(self._esys.activate_credential(ak, ek, blob, seed, session2=session))

    def quote(self, keys: Keys, pcrs: list[int], bound: bytes) -> tuple[Pcrs, Attested, Attested]:
        """The PCRs' values, a quote over them, and proof that the delivery key is in this TPM."""
        with self._turn("quote its SHA-256 PCRs") as stack:
            ak = self._load(stack, keys.ak_context)
            read_values = {n: self._esys.pcr_read(selection([n]))[2] for n in pcrs}
            if not all(map(len, read_values.values())):
                raise TpmError("the TPM has no bank of SHA-256 PCRs; turn it on in the firmware")
            quote = self._esys.quote(ak, selection(pcrs), bound)
            delivery, own = self._load(stack, keys.delivery_context), {"scheme": TPM2_ALG.NULL}
            proof = self._esys.certify(delivery, ak, bound, TPMT_SIG_SCHEME(**own))
            first, second = (
                Attested(statement=bytes(statement), signature=signature.marshal())
                for statement, signature in (quote, proof)
            )
            return {n: bytes(values[0]) for n, values in read_values.items()}, first, second

    def _may(self, stack: ExitStack, command: Any) -> Any:
        session = self._kept(stack, self._session())
        self._esys.policy_command_code(session, command)
        self._esys.policy_or(session, TPML_DIGEST(attestation.DELIVERY_BRANCHES))
        return session

    def receive(self, keys: Keys, parcel: Parcel) -> bytes:
        """Import a parcel, and return the object's context."""
        with self._turn("import the key") as stack:
            parent, public = (
                self._load(stack, keys.delivery_context),
                read(TPM2B_PUBLIC, parcel.public),
            )
            with ExitStack() as inner:
                private = self._esys.import_(
                    parent,
                    b"",
                    public,
                    parcel.duplicate,
                    parcel.seed,
                    TPMT_SYM_DEF_OBJECT(algorithm=TPM2_ALG.NULL),
                    session1=self._may(inner, TPM2_CC.Import),
                )
            handle = self._esys.load(parent, private, public, self._may(stack, TPM2_CC.Load))
            return bytes(self._esys.context_save(self._kept(stack, handle)).marshal())

    @contextmanager
    def lease_session(self) -> Iterator[tuple[Any, bytes]]:
        """A session and its nonce. It stays open while we wait for the centre, and others sign."""
        with self._turn("start a session"):
            esys, session = self._esys, self._session()
            nonce = bytes(esys.trsess_get_nonce_tpm(session))
        try:
            yield session, nonce
        finally:
            with self._lock:
                if self._esys is esys:
                    self._flush(session)

    def ticket(self, session: Any, nonce: bytes, signer: bytes, seconds: int, item: Item) -> Ticket:
        with self._turn("accept the lease") as stack:
            public = read(TPM2B_PUBLIC, signer)
            key = self._kept(stack, self._esys.load_external(public, hierarchy=ESYS_TR.OWNER))
            permit = read(TPMT_SIGNATURE, item.permit)
            timeout, proof = self._esys.policy_signed(
                key, session, permit, nonce, b"", item.tag, -seconds
            )
            return Ticket(
                signer=bytes(public.get_name()), timeout=timeout.marshal(), proof=proof.marshal()
            )

    def _authorised(self, session: Any, item: Item, ticket: Ticket) -> Any:
        self._esys.policy_pcr(session, b"", selection(item.pcrs))
        timeout, proof = read(TPM2B_TIMEOUT, ticket.timeout), read(TPMT_TK_AUTH, ticket.proof)
        self._esys.policy_ticket(session, timeout, ticket.signer, proof, b"", item.tag)
        return session

    def unseal(self, keys: Keys, item: Item, context: bytes, ticket: Ticket) -> bytes:
        with self._turn(f"unseal {item.name}") as stack:
            # Salted and encrypted, against someone who listens to the bus.
            session = self._kept(stack, self._session(self._load(stack, keys.delivery_context)))
            flags = TPMA_SESSION.ENCRYPT | TPMA_SESSION.CONTINUESESSION
            self._esys.trsess_set_attributes(session, flags)
            sealed = self._load(stack, context)
            return bytes(self._esys.unseal(sealed, self._authorised(session, item, ticket)))

    def sign(self, item: Item, context: bytes, ticket: Ticket, scheme: str, digest: bytes) -> bytes:
        """The signature as PKCS#11 spells it."""
        chosen = TPMT_SIG_SCHEME(scheme=SCHEMES[scheme])
        chosen.details.any.hashAlg = HASHES[len(digest)]
        unchecked = TPMT_TK_HASHCHECK(tag=TPM2_ST.HASHCHECK, hierarchy=TPM2_RH.NULL)
        with self._turn(f"sign with {item.name}") as stack:
            key, session = self._load(stack, context), self._kept(stack, self._session())
            session = self._authorised(session, item, ticket)
            made = self._esys.sign(key, digest, chosen, unchecked, session)
        if scheme != "ecdsa":
            return bytes(made)
        pair = [bytes(made.signature.ecdsa.signatureR), bytes(made.signature.ecdsa.signatureS)]
        width = 32 if max(map(len, pair)) <= 32 else 48
        return b"".join(number.rjust(width, b"\0") for number in pair)
