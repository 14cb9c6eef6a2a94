"""What each defence costs on a set of traces, beside what the best attack still achieves."""

import csv
import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pacer.base.errors import InputError

from . import defences, summary
from .audit import Audit
from .defences import Parameters
from .omissions import Omission
from .trace import Dataset

FORMAT = 1
COLUMNS = ["Defence", "Setting", "Bandwidth", "Delay", "Departures", "Top-1", "Chance", "Verdict"]
LONGEST_TRACE = 1800  # seconds
CAVEAT = (
    "All of this is simulated. Pacer's rows run its real engine in virtual time, on a network that"
    " loses packets only at --bottleneck, so they show shapes and say nothing of masking."
)

Row = dict[str, Any]


def check_times(dataset: Dataset) -> None:
    """Delay and overhead come from when packets were sent. A reply takes time, so 0 s is none."""
    for trace, origin in zip(dataset.traces, dataset.origins, strict=True):
        if trace.duration > LONGEST_TRACE:
            raise InputError(f"{origin.file}: may last 30 minutes; are its times in seconds?")
        turns = np.count_nonzero(np.diff(np.sign(trace.sizes)))
        if not trace.duration and (turns > 1 or not dataset.has_times):
            raise InputError(
                f"{origin.file}: has no times, and a defence's cost depends on them; simulate on"
                " traces that have times. `pacer audit` needs none"
            )


def measure(
    name: str, dataset: Dataset, given: Parameters, attack: Callable[[Dataset], Audit]
) -> Row:
    """Costs are beside those of the undefended traces, on the same bottleneck."""
    setting, results = defences.apply(name, dataset, given)
    audit = attack(replace(dataset, traces=[result.trace for result in results]))
    plain = np.array([result.finished for result in defences.apply("none", dataset, given)[1]])
    added = np.array([result.finished for result in results]) - plain
    volume, headline = sum(trace.volume for trace in dataset.traces), audit.as_json()
    return {
        "defence": name,
        "setting": setting,
        "bandwidth_overhead": sum(result.cost for result in results) / volume - 1,
        "median_delay_s": float(np.median(added)),
        "delay_overhead": float(added.sum() / max(plain.sum(), 1e-9)),
        "departures": sum(result.departures for result in results),
        "approximation": defences.NOTES.get(name.partition(",")[0], ""),
        **{key: headline[key] for key in ("verdict", "model", "accuracy", "interval", "chance")},
        "accuracies": {each.model: each.score.accuracy for each in audit.classifiers},
        "leakage": headline["leakage"],
    }


def table(rows: list[Row]) -> summary.Table:
    lines = [[*COLUMNS, "Best model", *["Bits"] * bool(rows[0]["leakage"])]]
    for row in rows:
        leakage = row["leakage"]
        lines.append(
            [
                row["defence"],
                row["setting"],
                f"{row['bandwidth_overhead']:+.0%}",
                f"{row['median_delay_s']:+.3f} s",
                f"{row['departures']:,}",
                summary.percent(row["accuracy"]),
                summary.percent(row["chance"]),
                row["verdict"],
                row["model"] or "-",
                *([f"{leakage['bits']:.2f} to {leakage['bits_at_most']:.2f}"] if leakage else []),
            ]
        )
    return lines


def notes(rows: list[Row]) -> list[str]:
    named = {row["defence"].partition(",")[0]: row["approximation"] for row in rows}
    return [f"{name}: {note}" for name, note in named.items() if note]


def text(rows: list[Row]) -> str:
    return "\n".join([summary.aligned(table(rows)), "", CAVEAT, *(f"  {n}" for n in notes(rows))])


def as_json(rows: list[Row], left_out: list[Omission]) -> dict[str, Any]:
    listed = list(map(vars, left_out))
    return {"format": FORMAT, "caveat": CAVEAT, "defences": rows, "left_out": listed}


def as_csv(rows: list[Row]) -> str:
    nested = "approximation", "interval", "accuracies", "leakage"
    flat = [
        {key: value for key, value in row.items() if key not in nested}
        | dict(zip(("accuracy_low", "accuracy_high"), row["interval"] or (None, None), strict=True))
        | {f"accuracy_{model}": value for model, value in row["accuracies"].items()}
        | (row["leakage"] or {})
        for row in rows
    ]
    writer = csv.DictWriter(out := io.StringIO(), list(flat[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    return out.getvalue()
