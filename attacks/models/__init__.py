"""Classifiers, by name. A user's own is named by its file or module, or by an entry point."""

import importlib
import importlib.metadata
import importlib.util
import runpy
from collections.abc import Callable
from pathlib import Path

from pacer.base.errors import InputError

from .base import Model, Settings

__all__ = ["NETWORKS", "Model", "Settings", "expand", "find"]

ENTRY_POINTS = "pacer.attacks.models"
NETWORKS = {
    "cnn": "PaperCNN",
    "df": "DeepFingerprinting",
    "tiktok": "TikTok",
    "rf": "RobustFingerprinting",
}

Factory = Callable[[Settings], Model]


def expand(names: list[str] | None) -> list[str]:
    """The models meant by the --model options."""
    groups = {"all": ["kfp", *NETWORKS], "none": []}
    words = [word.strip() for name in names or ["kfp"] for word in name.split(",")]
    return list(dict.fromkeys(model for word in words for model in groups.get(word, [word])))


def find(name: str) -> Factory:
    if name == "kfp":
        return _load(name, f"{__name__}.forest", "Forest")
    if name in NETWORKS:
        if importlib.util.find_spec("tensorflow") is None:
            raise InputError(
                f"--model {name} needs TensorFlow: in Pacer's source folder, run"
                " `pip install '.[tensorflow]'`, or use --model kfp"
            )
        return _load(name, f"{__name__}.neural", NETWORKS[name])
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=name):
        return _load(name, entry.module, entry.attr)
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(
            f"unknown model {name!r}; choose from kfp, {', '.join(NETWORKS)}, all and none,"
            " or name your own as FILE.py:CLASS or MODULE:CLASS"
        )
    return _load(name, source, attribute)


def _load(name: str, source: str, attribute: str) -> Factory:
    try:
        if source.endswith(".py"):
            members = runpy.run_path(source, run_name=Path(source).stem)
        else:
            members = vars(importlib.import_module(source))
    except (OSError, ImportError, SyntaxError) as error:
        raise InputError(f"--model {name}: can't load {source}: {error}") from error
    if attribute not in members:
        raise InputError(f"--model {name}: {source} defines no {attribute}")
    factory: Factory = members[attribute]
    return factory
