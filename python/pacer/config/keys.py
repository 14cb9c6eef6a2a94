"""Pre-shared keys, and their files: one line, with a version and the key in Base64."""

import base64
import re
import secrets
from pathlib import Path

from .. import abi
from ..base import textfile
from ..base.errors import InputError

PREFIX = "pacer-key-1:"


def generate() -> str:
    """The text of a new key file."""
    return PREFIX + base64.b64encode(secrets.token_bytes(abi.KEY_BYTES)).decode() + "\n"


def load(path: Path) -> bytes:
    """Messages never quote the file."""
    lines = [line.strip() for line in textfile.read_text(path, 1 << 16).split("\n")]
    found = [(n, line) for n, line in enumerate(lines, 1) if line and not line.startswith("#")]
    cure = "copy the key again, or make one with `pacer genkey > FILE`"
    if len(found) != 1:
        raise InputError(f"{path}: a key file has one line, and this has {len(found)}; {cure}")
    number, line = found[0]
    if not line.startswith(PREFIX) and re.match(r"pacer-key-\d+:", line):
        raise InputError(f"{path}:{number}: a key of a later version; upgrade Pacer to use it")
    if not re.fullmatch(PREFIX + "[A-Za-z0-9+/]{43}=", line):
        raise InputError(f"{path}:{number}: not a whole key; {cure}")
    return base64.b64decode(line.removeprefix(PREFIX))


def is_gone(path: Path) -> bool:
    """Whether the file was removed, which is how a client is revoked."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def is_exposed(path: Path) -> bool:
    """Whether every user of the machine may read the file."""
    return path.is_file() and bool(path.stat().st_mode & 0o004)
