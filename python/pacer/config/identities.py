"""What a configuration says of identities: a server's own and whom it allows, and a client's."""

from dataclasses import dataclass, field
from pathlib import Path

from .. import abi
from ..abi import handshake
from ..abi.handshake import Policy
from . import keys
from .keys import Identity
from .settings import Admission, Handshake

KEM_CELL = handshake.GREETING_KEM + abi.ENVELOPE_BYTES


@dataclass(frozen=True)
class Mix:
    """What a handshake mixes in besides X25519."""

    policy: Policy = Policy.KEM_PREFERRED
    preshared: bytes = field(default=bytes(abi.KEY_BYTES), repr=False)
    path: Path | None = field(default=None, compare=False)  # of the pre-shared key

    @classmethod
    def load(cls, given: Handshake) -> "Mix":
        policy = given.post_quantum or Policy.KEM_PREFERRED
        if not given.preshared:
            return cls(policy)
        return cls(policy, keys.load(given.preshared), given.preshared)

    def obstacle(self, cell: int) -> str | None:
        if self.policy != Policy.KEM_REQUIRED:
            return None
        if not handshake.library().hs_has_kem():
            return "ML-KEM is required, and this OpenSSL lacks it; install 3.5 or later"
        if cell < KEM_CELL:
            return f"ML-KEM is required, and needs cells of {KEM_CELL} bytes or more; raise `cell`"
        return None


@dataclass(frozen=True)
class Credentials:
    """How we call a server that has an identity."""

    path: Path = field(compare=False)  # of its public key
    server_key: bytes
    identity: Identity | None  # None goes by a key that is drawn for this run
    mix: Mix

    @classmethod
    def load(cls, server_key: Path, identity: Path | None, given: Handshake) -> "Credentials":
        ours = Identity.load(identity) if identity else None
        return cls(server_key, keys.load(server_key, keys.PUBLIC), ours, Mix.load(given))


@dataclass(frozen=True)
class Group:
    """Clients that are served alike."""

    name: str
    sources: tuple[Path, ...]  # a roster's; none stands for anyone
    shape: str
    services: tuple[int, ...]
    timeout: int | None = None


@dataclass(frozen=True)
class Host:
    """Our identity as a server. A client is in the first group that lists it, else in anyone's."""

    identity: Identity
    groups: tuple[Group, ...]
    mix: Mix = Mix()
    admission: Admission = Admission()

    @property
    def anyone(self) -> Group | None:
        return next((group for group in self.groups if not group.sources), None)

    @property
    def total_rate(self) -> int | None:
        return self.admission.max_total_rate or (10**9 if self.anyone else None)
