"""Finds a user's model or defence by its file, its module or an entry point."""

import importlib
import importlib.metadata
import runpy
from pathlib import Path
from typing import Any

from pacer.base.errors import InputError


def find(kind: str, name: str, known: str) -> Any:
    """`kind` is "model" or "defence", and `known` lists the names that are built in."""
    for entry in importlib.metadata.entry_points(group=f"pacer.attacks.{kind}s", name=name):
        return load(kind, name, entry.module, entry.attr)
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(
            f"unknown {kind} {name!r}; choose from {known}, or name your own as FILE.py:NAME or"
            " MODULE:NAME"
        )
    return load(kind, name, source, attribute)


def load(kind: str, name: str, source: str, attribute: str) -> Any:
    try:
        if source.endswith(".py"):
            members = runpy.run_path(source, run_name=Path(source).stem)
        else:
            members = vars(importlib.import_module(source))
    except (OSError, ImportError, SyntaxError) as error:
        raise InputError(f"--{kind} {name}: can't load {source}: {error}") from error
    if attribute not in members:
        raise InputError(f"--{kind} {name}: {source} defines no {attribute}")
    return members[attribute]
