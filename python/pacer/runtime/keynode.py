"""Takes a secret from the key centre's node on this host.

The node has a Unix socket for each secret, such as /run/pacer-keys/NAME.secret. It writes the
secret to whoever connects, and closes. It writes nothing once the lease is over, or to a user who
may not have the secret.
"""

import socket
import time
from pathlib import Path

from ..base.errors import PacerError

SUFFIX = ".secret"
MAX_SECRET = 16 << 10
PATIENCE_SECONDS = 30  # for a node that is restarting


class Withheld(PacerError):
    """The node has no lease on the secret for us. Whoever holds a copy must stop using it."""


class Absent(Withheld):
    """The node does not answer."""


def is_secret(path: Path) -> bool:
    """Whether the path names a node's socket, which may not exist yet, rather than a file."""
    return path.is_socket() or (path.suffix == SUFFIX and not path.exists())


def read(path: Path) -> bytes:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(str(path))
            with connection.makefile("rb") as stream:
                secret = stream.read(MAX_SECRET)
    except OSError as error:
        raise Absent(f"{path}: {error.strerror or error}; see `pacer status`") from None
    if not secret:
        cause = "its lease is over, or this user is not among its readers"
        raise Withheld(f"{path}: the node withholds this secret: {cause}; see `pacer status`")
    return secret


class Lease:
    """A secret that a running program holds. Call refresh() about once a second."""

    def __init__(self, path: Path) -> None:
        self.path, self.secret, self._heard = path, read(path), time.monotonic()

    def refresh(self) -> bool:
        """Whether the secret has been rotated. Raises Withheld when the program must stop."""
        before = self.secret
        try:
            self.secret, self._heard = read(self.path), time.monotonic()
        except Absent:
            if time.monotonic() > self._heard + PATIENCE_SECONDS:
                raise
        return self.secret != before
