"""Reads text as people save it, and replaces files at once. Errors name the file and the cure."""

import math
import os
import re
from pathlib import Path

import charset_normalizer

from .errors import InputError, of_file

MAX_BYTES = 64 << 20
# In order of preference. Most files are too short for a guess among more, and Latin-1 reads all.
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "latin_1"]


def encoding(data: bytes) -> str:
    found = charset_normalizer.from_bytes(
        data, 1, 16, math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    return min((match.encoding for match in found), key=ENCODINGS.index)


def decode(data: bytes) -> str:
    """With no byte order mark, and every line end as a newline."""
    text = data.decode(encoding(data))
    return re.sub(r"(?<!\r)\r++\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise of_file(
            error, f"{path}: {error.strerror}; check the name and its permissions"
        ) from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes; is it the right file?")
    text = decode(data)
    if "\0" in text:
        raise InputError(f"{path}: not text; check the name, or save it as UTF-8")
    return text


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    """Replace a file at once, so that no reader sees half of it."""
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(text.encode())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise of_file(error, f"{path}: can't write there: {error.strerror}") from None
