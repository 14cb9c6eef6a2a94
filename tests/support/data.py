"""Public data, which lies outside the checkout."""

import os
from pathlib import Path

import pytest


def data_path(name):
    """A file or folder under $PACER_DATA. Skips the test if it is absent."""
    root = os.environ.get("PACER_DATA") or Path(__file__).parents[3] / "shared" / "data"
    path = Path(root) / name
    if not path.exists():
        pytest.skip(f"{path} is absent; set PACER_DATA to the folder of public data")
    return path
