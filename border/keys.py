"""Which keys are live at a time, in the form that the programs use."""

import ctypes
import os
import time
from pathlib import Path

from ..base.errors import PacerError
from ..base.units import MS
from ..config import keys as keyfile
from ..runtime import keynode
from . import abi
from .config import Config
from .ratchet import LAST, Ratchet


def expand(key: bytes, word_bytes: int, rounds: int) -> list[int]:
    """Speck's key schedule. Words are little-endian, as in its implementation guide."""
    bits, mask = 8 * word_bytes, (1 << 8 * word_bytes) - 1
    k, *rest = (
        int.from_bytes(key[at : at + word_bytes], "little") for at in range(0, len(key), word_bytes)
    )
    keys = []
    for i in range(rounds):
        keys.append(k)
        word = rest.pop(0)
        rest.append(((word >> 8 | word << bits - 8) + k) & mask ^ i)
        k = (k << 3 | k >> bits - 3) & mask ^ rest[-1]
    return keys


def live_key(secret: bytes, from_ns: int) -> bytes:
    tag = expand(secret[:16], 8, abi.SPECK128_ROUNDS)
    cipher = expand(secret[16:], 4, abi.SPECK64_ROUNDS)
    return bytes(abi.Key(tuple(tag), tuple(cipher), 1, from_ns))


def dead_key() -> bytes:
    key = abi.Key.from_buffer_copy(os.urandom(ctypes.sizeof(abi.Key)))
    key.live = 0
    return bytes(key)


def _from_node(path: Path, secret: bytes) -> bytes:
    """The text of a key file stands for its key, so that the two sources can be mixed."""
    if keyfile.PREFIX.encode() in secret:
        return keyfile.parse(secret.decode("utf-8-sig", "replace"), path, keyfile.SHARED)
    if len(secret) < 32:
        raise PacerError(f"{path}: the secret is too short; store one from `pacer genkey`")
    return secret


class Keyring:
    """Rotations are counted from 1970, so borders agree as far as their clocks do."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Borders that differ in these would hand replies to the wrong clients.
        terms = (config.prefix, *config.clients, config.rotation, *config.layout)
        self._terms = " ".join(map(str, terms)).encode()
        self._lease: keynode.Lease | None = None
        self._live: dict[int, bytes] = {}  # by the rotation's number
        self._offset = 0
        self.ratchet: Ratchet | None = None

    def _renew_lease(self) -> None:
        try:
            if not self._lease:
                self._lease = keynode.Lease(self._config.secret)
            elif self._lease.refresh():
                self.ratchet = None
            if not self.ratchet:
                self.ratchet = Ratchet.of(_from_node(self._lease.path, self._lease.secret))
        except PacerError:
            self._lease, self.ratchet, self._live = None, None, {}
            raise

    def open(self) -> Ratchet:
        """Read the secret, or once its file has been taken away, the saved state."""
        secret, state = self._config.secret, self._config.state
        if self._lease or keynode.is_secret(secret):
            self._renew_lease()
        if not self.ratchet:
            if state and state.exists() and not secret.exists():
                self.ratchet = Ratchet.restore(state)
            else:
                self.ratchet = Ratchet.of(keyfile.load(secret))
        return self.ratchet

    def follow(self, earlier: "Keyring") -> None:
        """Use up its live keys first, so that a new secret loses no reply that is on its way."""
        if earlier._terms == self._terms:
            self._live, self._offset = earlier._live, earlier._offset

    @property
    def fingerprint(self) -> str | None:
        """The same on borders that can take each other's replies."""
        if not self.ratchet:
            return None
        return self.ratchet.derive(LAST, b"fingerprint " + self._terms)[:6].hex()

    def _clock_offset(self) -> int:
        """The kernel times keys by the monotonic clock. This is kept steady until the time is set,
        or there would be gaps between keys."""
        before, wall, after = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if not before - MS <= wall - self._offset <= after + MS:
            self._offset = wall - after
        return self._offset

    def live(self) -> dict[int, bytes]:
        """The last key, the present one and the next, by version. Older ones are forgotten."""
        ratchet, rotation, offset = self.open(), self._config.rotation, self._clock_offset()
        now = (time.monotonic_ns() + offset) // rotation
        moments = {n: n * rotation // MS for n in (now - 1, now, now + 1)}
        if moments[now] < ratchet.first:
            self.ratchet = None  # the secret gives them again, if it is still there
            raise PacerError(
                "the clock has gone back to erased keys; set it, or restore the secret"
            )
        ratchet.forget_before(moments[now - 1])
        self._live = {
            n: self._live.get(n) or ratchet.derive(moment, self._terms)
            for n, moment in moments.items()
            if moment >= ratchet.first
        }
        return {
            n % abi.VERSIONS: live_key(secret, n * rotation - offset)
            for n, secret in self._live.items()
        }
