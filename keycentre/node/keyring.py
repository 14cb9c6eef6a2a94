"""What the node holds under lease, and the stores that put it to use."""

import socket
import threading
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import partial

from prometheus_client import CollectorRegistry, Counter

from ...base.errors import InputError, PacerError
from ...base.log import Throttle, say
from ...runtime import keynode
from ..master import unseal
from ..messages import Item, Message, Parcel
from ..settings import Node
from . import abi, files, sockets
from .catalogue import Catalogue, Entry
from .process import Gone, ProcessStore
from .tpm import HASHES, Keys, Ticket, Tpm, TpmError

# What PKCS#1 v1.5 puts before a SHA-2 digest, by the digest's length. The TPM adds it itself.
_DIGEST_INFO = {
    32: bytes.fromhex("3031300d060960864801650304020105000420"),
    48: bytes.fromhex("3041300d060960864801650304020205000430"),
    64: bytes.fromhex("3051300d060960864801650304020305000440"),
}
_SCHEMES = {abi.CKM_ECDSA: "ecdsa", abi.CKM_RSA_PKCS: "pkcs1", abi.CKM_RSA_PKCS_PSS: "pss"}


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Holding(Message):
    """Of use only to this TPM, under its PCRs, until the ticket ends."""

    item: Item
    parcel: Parcel
    context: bytes
    ticket: Ticket
    deadline: int


class Saved(Message):
    """Lets the agent restart while the centre is down."""

    format: int = files.FORMAT
    keys: Keys
    holdings: list[Holding]


class Keyring:
    """`holdings` and `_secrets` are replaced and never changed, so readers need no lock."""

    def __init__(self, node: Node, tpm: Tpm, registry: CollectorRegistry) -> None:
        self._node, self._tpm, self._lock = node, tpm, threading.RLock()
        self._saved_at, self._catalogue_at = node.runtime / "leases", node.state / "catalogue"
        self._throttle = Throttle()
        self._signatures = Counter(
            "pacer_keys_tpm_signatures", "Asked of the TPM store", ["outcome"], registry=registry
        )
        self._restarts = Counter(
            "pacer_keys_store_restarts", "Restarts of the process store", registry=registry
        )
        self.holdings: list[Holding] = []
        self.faults: dict[str, str] = {}  # by the name of a key
        self.changed = threading.Event()  # servers should reload
        self._secrets: dict[str, tuple[Holding, bytes]] = {}
        self._offered: set[str] = set()
        self._catalogue = files.load(self._catalogue_at, Catalogue) or Catalogue()
        self._catalogue.publish(node.runtime)
        paths = {store: node.runtime / name for store, name in abi.SOCKETS.items()}
        self._listener = sockets.listen(paths["process"], socket.SOCK_SEQPACKET)
        self._store = ProcessStore(node, self._listener)
        if saved := files.load(self._saved_at, Saved):
            self.install(saved.keys, saved.holdings)
            self.changed.clear()
        self._store.start()
        sockets.serve(sockets.listen(paths["tpm"], socket.SOCK_SEQPACKET), node.users, self._sign)
        for name in node.readers:
            self._offer(name)

    @property
    def store_pid(self) -> int:
        return self._store.process.pid

    def install(self, keys: Keys, holdings: Iterable[Holding]) -> None:
        """Hold these, and nothing else."""
        with self._lock:
            before = {(each.item.tag, each.item.current) for each in self.holdings}
            self._keys, self.holdings = keys, [each for each in holdings if each.deadline > now()]
            self._fill_stores()
            files.save(self._saved_at, Saved(keys=keys, holdings=self.holdings))
            if before != {(each.item.tag, each.item.current) for each in self.holdings}:
                self._publish()

    def keep(self, names: Container[str]) -> None:
        """Drop what has expired too."""
        with self._lock:
            kept = [e for e in self.holdings if e.item.name in names and e.deadline > now()]
            if len(kept) < len(self.holdings):
                self.install(self._keys, kept)

    def tend(self) -> None:
        """Forget what has expired, and start the process store again if it has died."""
        with self._lock:
            self.keep({each.item.name for each in self.holdings})
            if self._store.process.poll() is not None:
                say("the process store has stopped; starting another")
                self._restarts.inc()
                self._store.close()
                self._store = ProcessStore(self._node, self._listener)
                self._fill_stores()
                with suppress(Gone):
                    self._store.start()

    def close(self) -> None:
        self._store.close()

    def _outer_key(self, holding: Holding) -> bytes:
        return self._tpm.unseal(self._keys, holding.item, holding.context, holding.ticket)

    def _for_store(self, holding: Holding) -> bytes:
        return self._outer_key(holding) + holding.parcel.ciphertext

    def _fill_stores(self) -> None:
        with suppress(Gone):
            self._store.keep_only(
                {each.item.version for each in self.holdings if each.item.store == "process"}
            )
        secrets, faults = {}, {}
        for each in self.holdings:
            item = each.item
            try:
                if item.store == "process":
                    self._store.hold(item.version, each.deadline, partial(self._for_store, each))
                elif item.store == "secret" and item.current:
                    known, value = self._secrets.get(item.name, (None, b""))
                    if not known or known.item.version != item.version:
                        value = unseal(self._outer_key(each), each.parcel.ciphertext)
                    secrets[item.name] = each, value
            except Gone:
                pass  # tend() fills the next one
            except InputError:
                raise
            except PacerError as error:
                faults[item.name] = str(error)
        self._secrets, self.faults = secrets, faults
        for name in secrets:
            self._offer(name)

    def _publish(self) -> None:
        entries = [
            Entry(certificates=each.parcel.certificates, **each.item.model_dump())
            for each in self.holdings
            if each.item.store != "secret"
        ]
        self._catalogue = self._catalogue.updated(entries)
        files.save(self._catalogue_at, self._catalogue)
        self._catalogue.publish(self._node.runtime)
        names = sorted({each.item.name for each in self.holdings})
        say(f"holding {', '.join(names) or 'nothing'}")
        self.changed.set()

    def _offer(self, name: str) -> None:
        def give(client: socket.socket) -> None:
            holding, value = self._secrets.get(name, (None, b""))
            if holding and now() < holding.deadline:
                client.sendall(value)

        if name not in self._offered:
            path = self._node.runtime / f"{name}{keynode.SUFFIX}"
            sockets.serve(
                sockets.listen(path, socket.SOCK_STREAM), self._node.readers.get(name, []), give
            )
            self._offered.add(name)

    def _sign(self, client: socket.socket) -> None:
        while len(request := client.recv(abi.REQUEST.size + 1)) == abi.REQUEST.size:
            version, mechanism, length, key, data = abi.REQUEST.unpack(request)
            scheme, digest = _SCHEMES.get(mechanism), data[:length]
            if scheme == "pkcs1":
                prefix = _DIGEST_INFO.get(length - 19, b"?")
                digest = digest.removeprefix(prefix) if digest.startswith(prefix) else b""
            if version != abi.VERSION or not scheme or len(digest) not in HASHES:
                client.send(abi.STATUS.pack(abi.CKR_ARGUMENTS_BAD))
            elif signature := self._sign_in_tpm(key.hex(), scheme, digest):
                self._signatures.labels("signed").inc()
                client.send(abi.STATUS.pack(abi.CKR_OK) + signature)
            else:
                self._signatures.labels("refused").inc()
                client.send(abi.STATUS.pack(abi.CKR_KEY_FUNCTION_NOT_PERMITTED))

    def _sign_in_tpm(self, version: str, scheme: str, digest: bytes) -> bytes | None:
        for each in self.holdings:
            if (each.item.version, each.item.store) == (version, "tpm"):
                try:
                    return self._tpm.sign(each.item, each.context, each.ticket, scheme, digest)
                except TpmError as error:
                    if self._throttle.allows(version):
                        say(str(error))
        return None
