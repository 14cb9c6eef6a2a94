"""What the authority and the centre know of TPMs. None of it needs one at hand."""

import hashlib
import os
import secrets
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import load_der_private_key
from tpm2_pytss import (
    TPM2_ALG,
    TPM2_CC,
    TPM2_GENERATED,
    TPM2_ST,
    TPM2B_PUBLIC,
    TPM2B_SENSITIVE,
    TPMA_OBJECT,
    TPML_PCR_SELECTION,
    TPMS_ATTEST,
    TPMT_SIGNATURE,
    TSS2_Exception,
    utils,
)

from ..service.certificates import public_der
from ..service.web import Refusal
from .master import seal
from .messages import Admission, Attested, Evidence, Parcel, Pcrs, digest

os.environ.setdefault("TSS2_LOG", "all+none")  # each failure comes as an exception too

_FRESH = bytes(32)  # a policy's digest before its first command
_RESIDENT = "fixedtpm|fixedparent|sensitivedataorigin|restricted|noda"
# With no USERWITHAUTH, only the policy gives use of the object. The policy names no command, so
# it can't authorise TPM2_Duplicate.
_LEASED = TPMA_OBJECT.ADMINWITHPOLICY | TPMA_OBJECT.NODA


def _sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


# The delivery key may import and load, and nothing else. Above all it may not TPM2_Rewrap, by
# which the node's root could have the TPM encrypt a parcel again, to any key at all.
DELIVERY_BRANCHES = [
    _sha256(_FRESH, TPM2_CC.PolicyCommandCode.marshal(), command.marshal())
    for command in (TPM2_CC.Import, TPM2_CC.Load)
]


def ak_template() -> Any:
    return TPM2B_PUBLIC.parse("ecc256:ecdsa-sha256:null", f"{_RESIDENT}|sign|userwithauth")


def delivery_template() -> Any:
    policy = _sha256(_FRESH, TPM2_CC.PolicyOR.marshal(), *DELIVERY_BRANCHES)
    return TPM2B_PUBLIC.parse("ecc256:null:aes128cfb", f"{_RESIDENT}|decrypt", authPolicy=policy)


def selection(pcrs: Iterable[int]) -> Any:
    return TPML_PCR_SELECTION.parse("sha256:" + ",".join(map(str, sorted(pcrs))))


@lru_cache(64)
def _marshalled_selection(pcrs: frozenset[int]) -> bytes:
    return bytes(selection(pcrs).marshal())


def pcr_digest(pcrs: Pcrs) -> bytes:
    return _sha256(*(pcrs[number] for number in sorted(pcrs)))


def binding(nonce: bytes, delivery_key: bytes, session: bytes) -> bytes:
    """What a quote must carry."""
    return digest(b"pacer quote 1", nonce, delivery_key, session)


def read(kind: Any, data: bytes) -> Any:
    try:
        value, used = kind.unmarshal(data)
        if used == len(data):
            return value
    except TSS2_Exception:
        pass
    raise Refusal("form", f"not a {kind.__name__}", 400)


def _made_from(template: Any, data: bytes, check: str) -> Any:
    """The public key, if it differs from the template in nothing but its point."""
    public = read(TPM2B_PUBLIC, data)
    try:
        template.publicArea.unique.ecc = public.publicArea.unique.ecc
        if template.marshal() == data and public.to_der():  # which checks the point
            return public
    except (TSS2_Exception, ValueError):
        pass
    raise Refusal(check, "the key lacks the attributes that confine it to its TPM")


def with_point(public: Any, key: ec.EllipticCurvePublicKey) -> Any:
    """The library drops a coordinate's leading zeros, and a TPM refuses such a point."""
    point, numbers, size = public.publicArea.unique.ecc, key.public_numbers(), key.key_size // 8
    point.x, point.y = numbers.x.to_bytes(size), numbers.y.to_bytes(size)
    return public


def _public(key: PublicKeyTypes, **options: Any) -> Any:
    public = TPM2B_PUBLIC.from_pem(public_der(key), **options)
    return with_point(public, key) if isinstance(key, ec.EllipticCurvePublicKey) else public


def admission(ek: PublicKeyTypes, ak: bytes, credential: bytes) -> Admission:
    name = _made_from(ak_template(), ak, "ak").get_name()
    key = secrets.token_bytes(32)
    target = _public(ek, symmetric="aes128cfb")
    blob, seed = utils.make_credential(target, key, name)
    return Admission(blob=bytes(blob), seed=bytes(seed), credential=seal(key, credential))


def _statement(ak: Any, attested: Attested, kind: int, check: str) -> Any:
    try:
        read(TPMT_SIGNATURE, attested.signature).verify_signature(ak, attested.statement)
    except (InvalidSignature, ValueError, TypeError):
        raise Refusal(check, "not signed by the credential's attestation key") from None
    statement = read(TPMS_ATTEST, attested.statement)
    # A restricted key signs outside data too, but never data that begins with this magic.
    if statement.magic != TPM2_GENERATED.VALUE or statement.type != kind:
        raise Refusal(check, "not a statement of the right kind by the TPM itself")
    return statement


def verify(evidence: Evidence, ak_bytes: bytes) -> Any:
    """Check all but the nonce's freshness, and return the delivery key."""
    ak = read(TPM2B_PUBLIC, ak_bytes)
    quote = _statement(ak, evidence.quote, TPM2_ST.ATTEST_QUOTE, "quote")
    if bytes(quote.extraData) != binding(evidence.nonce, evidence.delivery_key, evidence.session):
        raise Refusal("binding", "the quote was made for another nonce or another delivery key")
    quoted = quote.attested.quote
    if (
        not evidence.pcrs
        or quoted.pcrSelect.marshal() != _marshalled_selection(frozenset(evidence.pcrs))
        or bytes(quoted.pcrDigest) != pcr_digest(evidence.pcrs)
    ):
        raise Refusal("quote", "the quote is not over the PCR values that came with it")
    key = _made_from(delivery_template(), evidence.delivery_key, "delivery-key")
    proof = _statement(ak, evidence.certification, TPM2_ST.ATTEST_CERTIFY, "delivery-key")
    if bytes(proof.attested.certify.name) != bytes(key.get_name()):
        raise Refusal("delivery-key", "the TPM has not certified that it holds the delivery key")
    return key


def signature(key: ec.EllipticCurvePrivateKey, data: bytes) -> bytes:
    """A TPMT_SIGNATURE."""
    r, s = decode_dss_signature(key.sign(data, ec.ECDSA(hashes.SHA256())))
    result = TPMT_SIGNATURE(sigAlg=TPM2_ALG.ECDSA)
    ecdsa = result.signature.ecdsa
    ecdsa.hash, ecdsa.signatureR, ecdsa.signatureS = TPM2_ALG.SHA256, r.to_bytes(32), s.to_bytes(32)
    return bytes(result.marshal())


@lru_cache(256)
def _importable(key: bytes) -> tuple[bytes, Any]:
    """Kept, because loading an RSA key checks it, which takes many milliseconds."""
    half = load_der_private_key(key, None).public_key()
    public = _public(half, objectAttributes=_LEASED | TPMA_OBJECT.SIGN_ENCRYPT)
    return public.marshal(), TPM2B_SENSITIVE.from_pem(key)


class Lessor:
    """Wraps keys so that a TPM uses them only under given PCRs, and a permit that we sign."""

    def __init__(self, key: ec.EllipticCurvePrivateKey) -> None:
        public = _public(key.public_key())
        self._key, self._name = key, bytes(public.get_name())
        self.public = bytes(public.marshal())

    def wrap(
        self, delivery_key: Any, tag: bytes, pcrs: Pcrs, store: str, key: bytes, certificates: str
    ) -> Parcel:
        if store == "tpm":
            marshalled, sensitive = _importable(key)
            public, ciphertext = read(TPM2B_PUBLIC, marshalled), b""
        else:
            outer = secrets.token_bytes(32)
            sensitive, public = TPM2B_SENSITIVE.keyedhash_from_secret(
                outer, objectAttributes=_LEASED
            )
            ciphertext = seal(outer, key)
        chosen = _marshalled_selection(frozenset(pcrs))
        policy = _sha256(_FRESH, TPM2_CC.PolicyPCR.marshal(), chosen, pcr_digest(pcrs))
        policy = _sha256(_sha256(policy, TPM2_CC.PolicySigned.marshal(), self._name), tag)
        public.publicArea.authPolicy = policy
        _, duplicate, seed = utils.wrap(delivery_key.publicArea, public, sensitive)
        return Parcel(
            public=public.marshal(),
            duplicate=bytes(duplicate),
            seed=bytes(seed),
            ciphertext=ciphertext,
            certificates=certificates,
        )

    def permit(self, session: bytes, seconds: int, tag: bytes) -> bytes:
        """Good in one session of one TPM, from that session's start, by that TPM's timer.

        A negative expiration asks the TPM for a ticket, which other sessions can use.

        The node chooses `session`. It could pass the same bytes off as no nonce, no expiration and
        a cpHash, but that would authorise just one command, which it must know now.
        """
        return signature(self._key, session + (-seconds).to_bytes(4, signed=True) + tag)
