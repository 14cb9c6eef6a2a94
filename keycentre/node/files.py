"""The agent's own files. A crash leaves each either as it was or as it should be."""

import json
import os
from pathlib import Path

from ...base.errors import InputError, of_file
from ..messages import M, Message

FORMAT = 1


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise of_file(error, f"{path}: can't write there: {error.strerror}") from None


def save(path: Path, message: Message) -> None:
    replace(path, message.model_dump_json().encode())


def load(path: Path, kind: type[M]) -> M | None:
    if not path.exists():
        return None
    try:
        text = path.read_bytes()
        if json.loads(text)["format"] > FORMAT:
            raise InputError(f"{path}: a later Pacer wrote this file; upgrade Pacer")
        return kind.model_validate_json(text)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{path}: damaged; delete it, and the node will fetch it anew") from None
