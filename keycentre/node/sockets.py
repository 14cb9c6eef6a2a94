"""The Unix sockets at which local programs sign with the TPM, or read a secret."""

import os
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ...base.errors import of_file

MAX_CLIENTS = 500


def listen(path: Path, kind: socket.SocketKind) -> socket.socket:
    """Anyone may connect. It is the peer's user that is checked."""
    listener = socket.socket(socket.AF_UNIX, kind)
    try:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        path.chmod(0o666)
    except OSError as error:
        listener.close()
        raise of_file(error, f"{path}: can't listen there: {error.strerror or error}") from None
    listener.listen(1024)
    return listener


def serve(
    listener: socket.socket, users: Iterable[int], handle: Callable[[socket.socket], None]
) -> None:
    """From now on, handle each client of root, of our user or of `users` in a thread."""
    allowed, room = {0, os.geteuid(), *users}, threading.Semaphore(MAX_CLIENTS)

    def attend(client: socket.socket) -> None:
        try:
            with client, suppress(OSError):
                handle(client)
        finally:
            room.release()

    def accept() -> None:
        while listener.fileno() >= 0:
            try:
                client = listener.accept()[0]
            except OSError:
                threading.Event().wait(0.1)  # out of descriptors, or closed
                continue
            peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] in allowed and room.acquire(blocking=False):
                threading.Thread(target=attend, args=[client], daemon=True).start()
            else:
                client.close()

    threading.Thread(target=accept, daemon=True).start()
