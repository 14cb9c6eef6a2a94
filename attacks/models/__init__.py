"""Classifiers, by name. A user's own is named by its file or module, or by an entry point."""

import importlib.util
from collections.abc import Callable

from pacer.base.errors import InputError

from .. import plugins
from .base import Model, Settings

__all__ = ["NETWORKS", "Model", "Settings", "expand", "find"]

ENTRY_POINTS = "pacer.attacks.models"
NETWORKS = {
    "cnn": "PaperCNN",
    "df": "DeepFingerprinting",
    "tiktok": "TikTok",
    "rf": "RobustFingerprinting",
    "varcnn": "VarCNN",
}

Factory = Callable[[Settings], Model]


def expand(names: list[str] | None) -> list[str]:
    """The models meant by the --model options."""
    groups = {"all": ["kfp", *NETWORKS], "none": []}
    words = [word.strip() for name in names or ["kfp"] for word in name.split(",")]
    return list(dict.fromkeys(model for word in words for model in groups.get(word, [word])))


def find(name: str) -> Factory:
    factory: Factory
    if name == "kfp":
        factory = plugins.load("model", name, f"{__name__}.forest", "Forest")
    elif name not in NETWORKS:
        factory = plugins.find("model", name, f"kfp, {', '.join(NETWORKS)}, all and none")
    elif importlib.util.find_spec("keras") is None:
        raise InputError(
            f"--model {name} needs TensorFlow: in Pacer's source folder, run"
            " `pip install '.[tensorflow]'`, or use --model kfp"
        )
    else:
        factory = plugins.load("model", name, f"{__name__}.neural", NETWORKS[name])
    return factory
