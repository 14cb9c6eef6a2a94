"""Version 1 of what nodes, centres and authorities send each other: JSON, with bytes in Base64."""

import hashlib
from typing import Annotated, Literal, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field

from ..service.web import Refusal
from .names import LAST_PCR, NAME

MAX_REQUEST = 128 << 10

Name = Annotated[str, Field(pattern=f"^{NAME}$")]
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Digest = Annotated[bytes, Field(min_length=32, max_length=32)]
Pcr = Annotated[int, Field(ge=0, le=LAST_PCR)]
Pcrs = dict[Pcr, Digest]


def digest(*parts: bytes) -> bytes:
    """A hash in which no two lists of parts look alike."""
    return hashlib.sha256(b"".join(len(part).to_bytes(4) + part for part in parts)).digest()


class Message(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", frozen=True)


M = TypeVar("M", bound=Message)


class Signed(Message):
    """A message, signed together with the name of its class so that it can't pass for another."""

    body: bytes
    signature: bytes

    @classmethod
    def by(cls, key: Ed25519PrivateKey, message: Message) -> "Signed":
        body = message.model_dump_json().encode()
        return cls(body=body, signature=key.sign(digest(type(message).__name__.encode(), body)))

    def open(self, key: Ed25519PublicKey, kind: type[M]) -> M:
        try:
            key.verify(self.signature, digest(kind.__name__.encode(), self.body))
        except InvalidSignature:
            name = kind.__name__.lower()
            raise Refusal(name, f"the {name} is not signed by a key that we trust") from None
        return kind.model_validate_json(self.body)


# POST /v1/join, to the authority


class Application(Message):
    invitation: str
    ek_chain: Annotated[list[bytes], Field(min_length=1, max_length=8)]  # DER, the EK's first
    ak: bytes


class Credential(Message):
    """That this attestation key is in a genuine TPM, of some member of this group."""

    id: Id
    group: Name
    ak: bytes
    expires: int


class Admission(Message):
    """Only a TPM that holds both the EK and the AK gives up the key to `credential`."""

    blob: bytes
    seed: bytes
    credential: bytes


# POST /v1/challenge and /v1/lease, to the centre


class Challenge(Message):
    nonce: bytes
    pcrs: list[Pcr]


class Attested(Message):
    statement: bytes  # TPMS_ATTEST
    signature: bytes  # TPMT_SIGNATURE


class Evidence(Message):
    credential: Signed
    nonce: bytes
    pcrs: Pcrs
    delivery_key: bytes
    # The TPM's nonce for the session that will take the lease. Were it empty, the TPM would
    # accept the same permit for ever.
    session: Digest
    quote: Attested
    certification: Attested
    held: list[Digest]  # the tags of what need not be sent again


class Parcel(Message):
    """An object for TPM2_Import: the key itself, or else the key to `ciphertext`."""

    public: bytes
    duplicate: bytes
    seed: bytes
    ciphertext: bytes
    certificates: str


class Item(Message):
    tag: Digest  # names the version, its store and its policy
    name: Name
    version: Id
    store: Literal["process", "tpm", "secret"]
    current: bool
    pcrs: list[Pcr]
    permit: bytes  # the signature for TPM2_PolicySigned
    parcel: Parcel | None


class Lease(Message):
    seconds: int
    signer: bytes
    items: list[Item]
    receipt: Signed


# POST /v1/watch, to the centre, which answers when there is news or the time is up


class Receipt(Message):
    credential: Id
    group: Name
    pcrs: Pcrs
    holdings: Digest
    expires: float


class Watch(Message):
    receipt: Signed
    seconds: Annotated[float, Field(ge=0, le=120)]


class News(Message):
    keep: list[Name] | None  # drop the others now, and renew; None if nothing has changed


# POST /v1/revocations, from a centre to its authority


class Revocations(Message):
    summary: Digest  # of all the revoked credentials that the sender knows
    credentials: list[Id] | None  # those that the receiver may lack; None in a reply that agrees
