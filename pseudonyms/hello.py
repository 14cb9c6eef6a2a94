"""Finds the server's name in the first bytes of a TLS connection (RFC 8446 §4.1.2, RFC 6066 §3)."""

MAX_BYTES = 16384
MAX_RECORDS = 32
UNRECOGNIZED_NAME = bytes([21, 3, 3, 0, 2, 2, 112])  # a fatal alert


class Short(Exception):
    """The hello is not whole. Try again with at least `needed` bytes."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def _message(data: bytes) -> bytes:
    """The ClientHello, which may be spread over several records."""
    message, at = b"", 0
    for _ in range(MAX_RECORDS):
        if data[at : at + 1] not in (b"", b"\x16"):
            raise ValueError("not a TLS handshake")
        if len(data) < at + 5:
            raise Short(at + 5)
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > MAX_BYTES:
            raise ValueError("too long")
        if len(data) < end:
            raise Short(end)
        message, at = message + data[at + 5 : end], end
        if message[:1] != b"\x01":
            raise ValueError("not a ClientHello")
        if len(message) >= (length := 4 + int.from_bytes(message[1:4])):
            return message[:length]
    raise ValueError("too many records")


def server_name(data: bytes) -> str:
    """Raises Short, or ValueError for junk and for a hello with no name."""
    hello = _message(data)
    try:
        at = 38  # the header, the version and the random
        at += 1 + hello[at]  # the session
        at += 2 + (hello[at] << 8 | hello[at + 1])  # cipher suites
        at += 1 + hello[at] + 2  # compression methods, and the length of the extensions
        while hello[at] or hello[at + 1]:
            at += 4 + (hello[at + 2] << 8 | hello[at + 3])
        end = at + 9 + (hello[at + 7] << 8 | hello[at + 8])
    except IndexError:
        raise ValueError("no server name") from None
    if hello[at + 6] or end > len(hello):
        raise ValueError("a malformed server name")
    return hello[at + 9 : end].decode("ascii")
