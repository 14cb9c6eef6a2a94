"""Public data, which lies outside the checkout."""

import os
from pathlib import Path

from .checkout import REPOSITORY, Unavailable


def data_path(name):
    """A file or folder under $PACER_DATA."""
    root = os.environ.get("PACER_DATA") or REPOSITORY.parent / "shared" / "data"
    path = Path(root) / name
    if not path.exists():
        raise Unavailable(f"{path} is absent; set PACER_DATA to the folder of public data")
    return path
