"""Pacer makes the shape of a tenant's traffic independent of its secrets."""

from typing import TYPE_CHECKING, Any

from . import aliases
from .base import __version__ as __version__

if TYPE_CHECKING:
    from .indicator import Indication, indicate

__all__ = ["Indication", "indicate"]

aliases.install()


def __getattr__(name: str) -> Any:
    """Only a server that indicates needs libpacer, so it is loaded when a name is asked for."""
    if name not in (*__all__, "indicator"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    indicator = importlib.import_module(".indicator", __name__)
    globals().update({each: getattr(indicator, each) for each in __all__})
    return globals()[name]
