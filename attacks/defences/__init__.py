"""Defences, applied to recorded traces. Every result is a simulation; NOTES says what it omits."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pacer.base.errors import InputError, PacerError

from .. import plugins
from ..progress import progress
from ..trace import Dataset, Trace
from . import link, modes, padding, regulator, wtfpad
from .base import Defended as Defended
from .modes import LARGEST_ACK as LARGEST_ACK
from .modes import SLOWEST_COVER as SLOWEST_COVER
from .modes import TCP_HEADERS as TCP_HEADERS
from .modes import Parameters as Parameters

TOR_CELL = 512
# A trace, the size of a cell and a random generator; then its parameters, each with a default.
Defence = Callable[..., Defended | Trace]
_OTHERS: dict[str, Defence] = {
    "none": lambda trace, cell, rng: Defended.of(trace, trace.duration),
    "tamaraw": padding.tamaraw,
    "front": padding.front,
    "regulator": regulator.regulator,
    "wtfpad": wtfpad.wtfpad,
}
_OPEN_LOOP = "Bytes are offered when the trace had them, so delays don't add up as they would."
NOTES = {
    "none": "",
    "cover": f"{_OPEN_LOOP} Only cover sent during a visit is counted as overhead.",
    "burst": _OPEN_LOOP,
    "exchanges": "Every change from down to up begins an exchange, on a single flow, and servers"
    " answer at once. The number of exchanges is not hidden.",
    "one-exchange": "A whole trace is one request and one reply, as if the page were one object.",
    "tamaraw": _OPEN_LOOP,
    "front": "Dummies delay nothing, except at --bottleneck.",
    "regulator": _OPEN_LOOP,
    "wtfpad": "Dummies delay nothing, except at --bottleneck. Timers don't use up their tokens.",
}


def with_sizes(dataset: Dataset) -> Dataset:
    """Traces with no sizes are nearly always of Tor's cells."""
    if dataset.has_sizes:
        return dataset
    traces = [Trace(trace.times, trace.sizes * TOR_CELL) for trace in dataset.traces]
    return replace(dataset, traces=traces)


def _values(words: list[str], parsers: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    values = {}
    for word in words:
        key, _, text = (part.strip() for part in word.partition("="))
        if (key := key.lower().replace("-", "_")) not in parsers:
            raise InputError(
                f"it has no {key!r}; its parameters are {', '.join(parsers) or 'none'}"
            )
        try:
            values[key] = parsers[key](text)
        except ValueError as error:
            raise InputError(f"{key} is wrong: {error}") from None
    return values


def _mode(
    name: str, words: list[str], dataset: Dataset, given: Parameters
) -> tuple[str, Callable[[int], Defended]]:
    keys = modes.KEYS[name]
    values = _values(words, {key: parse for key, (_, parse) in keys.items()})
    given = replace(given, **{keys[key][0]: value for key, value in values.items()})
    return (modes.exchanges if "exchange" in name else modes.cover)(name, dataset, given)


def _other(
    name: str, words: list[str], dataset: Dataset, given: Parameters
) -> tuple[str, Callable[[int], Defended]]:
    function = _OTHERS.get(name) or plugins.find("defence", name, ", ".join(NOTES))
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 3 or any(each.default is each.empty for each in parameters[3:]):
        raise InputError("it must take (trace, cell, rng), and have a default for all else")
    kinds = {
        each.name: float if each.annotation in (float, "float") else type(each.default)
        for each in parameters[3:]
    }
    values = _values(words, {key: kind for key, kind in kinds.items() if kind in (int, float, str)})
    cell = max(int(np.abs(trace.sizes).max()) for trace in dataset.traces)

    def defend(index: int) -> Defended:
        trace = dataset.traces[index]
        result = function(trace, cell, np.random.default_rng([given.seed, index]), **values)
        if isinstance(result, Trace):
            result = Defended.of(result, trace.duration)
        if not isinstance(result, Defended) or not len(result.trace) or 0 in result.trace.sizes:
            raise PacerError(f"defence {name}: must return a Trace or a Defended, with packets")
        if name not in _OTHERS:
            result = replace(result, trace=Trace.of(result.trace.times, result.trace.sizes))
        return link.through(result, given.bottleneck) if given.bottleneck else result

    return "" if name == "none" else f"cells of {cell} bytes", defend


def apply(name: str, dataset: Dataset, given: Parameters) -> tuple[str, list[Defended]]:
    """The setting in words, and what becomes of each trace. `name` is as for --defence."""
    spec, (name, *words) = name, name.split(",")
    try:
        setting, defend = (_mode if name in modes.KEYS else _other)(name, words, dataset, given)
        return setting, [defend(index) for index in progress(range(len(dataset)), name, "trace")]
    except InputError as error:
        named = str(error).startswith(("--defence", "unknown"))
        raise InputError(str(error) if named else f"--defence {spec}: {error}") from None


def check(spec: str) -> None:
    """Try it on one small trace, so that a mistake shows before the long part of the work."""
    trace = Trace.of(np.arange(100) / 50, [TOR_CELL, *[-TOR_CELL] * 4] * 20)
    apply(spec, Dataset.of([("trial", trace)]), Parameters())
