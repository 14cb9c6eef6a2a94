"""Pacer makes the shape of a tenant's traffic independent of its secrets."""

from .indicator import Indication, indicate

__all__ = ["Indication", "indicate"]
