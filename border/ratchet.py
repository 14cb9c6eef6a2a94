"""Derives a secret for each millisecond from the shared one, and can forget the past.

The moments are the leaves of a binary tree (Goldreich, Goldwasser and Micali), whose root is the
shared secret. A ratchet keeps only the subtrees that cover the present and the future. So borders
that start years apart agree without a word, and none can work out a key that it has left behind.
"""

import hmac
import json
from collections.abc import Iterator
from pathlib import Path

from ..base import textfile
from ..base.errors import InputError

FORMAT = 1
HEIGHT = 48
LAST = (1 << HEIGHT) - 1


def _subtrees(first: int) -> Iterator[tuple[int, int]]:
    """The first leaf and the size of the fewest that cover all from `first` on."""
    while first <= LAST:
        size = first & -first or LAST + 1
        yield first, size
        first += size


class Ratchet:
    def __init__(self, nodes: list[bytes], first: int = 0) -> None:
        self.first = first
        self._nodes = dict(zip(_subtrees(first), nodes, strict=True))

    @classmethod
    def of(cls, secret: bytes) -> "Ratchet":
        return cls([hmac.digest(secret, b"pacer border 1 root", "sha256")])

    def _node(self, leaf: int, wanted: int) -> bytes:
        for (first, size), node in self._nodes.items():
            if first <= leaf < first + size:
                while size > wanted:
                    size //= 2
                    node = hmac.digest(node, b"1" if leaf & size else b"0", "sha256")
                return node
        raise LookupError("that moment is forgotten")

    def derive(self, moment: int, purpose: bytes) -> bytes:
        return hmac.digest(self._node(moment, 1), b"for " + purpose, "sha256")

    def forget_before(self, moment: int) -> None:
        if moment > self.first:
            self._nodes = {subtree: self._node(*subtree) for subtree in _subtrees(moment)}
            self.first = moment

    def save(self, path: Path) -> None:
        nodes = [node.hex() for node in self._nodes.values()]
        text = json.dumps({"format": FORMAT, "first": self.first, "nodes": nodes})
        textfile.write_text(path, text + "\n", 0o600)

    @classmethod
    def restore(cls, path: Path) -> "Ratchet":
        try:
            saved = json.loads(textfile.read_text(path, 1 << 16))
            nodes = [bytes.fromhex(node) for node in saved["nodes"]]
            if saved["format"] > FORMAT:
                raise InputError(f"{path}: of a later version; upgrade Pacer to read it")
            if {len(node) for node in nodes} == {32} and saved["first"] >= 0:
                return cls(nodes, saved["first"])
        except (LookupError, TypeError, ValueError):
            pass
        raise InputError(f"{path}: not a border's state; put the secret back, and start again")
