"""Progress bars, on standard error and only when it is a terminal."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any], what: str, unit: str, total: int | None = None) -> Any:
    return tqdm(items, desc=what, unit=unit, total=total, leave=False, disable=None)
