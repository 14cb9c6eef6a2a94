"""Figures for reports, as SVG. Labels are drawn as they are, never as TeX."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .classify import Classification
from .compare import Finding
from .defences import modes
from .measures import OpenWorldPoint
from .trace import DIRECTIONS, Dataset, Floats

STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "pacer",
}
MOST_LABELS = 10  # one for each colour
TRACES_A_LABEL = 4
MOST_TICKS = 40


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def _svg(figure: Figure) -> bytes:
    out = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, and has more fonts than matplotlib.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"


def traces(dataset: Dataset) -> bytes:
    """Bytes so far against time, for a few traces of the first labels."""
    with matplotlib.rc_context(STYLE):
        figure = _figure(10, 3.6)
        names = dataset.names[:MOST_LABELS]
        unit = "bytes" if dataset.has_sizes else "packets"
        for axes, (way, direction) in zip(figure.subplots(1, 2), DIRECTIONS.items(), strict=True):
            lines = {}
            for label in range(len(names)):
                for index in np.flatnonzero(dataset.labels == label)[:TRACES_A_LABEL]:
                    trace = dataset.traces[index].way(direction)
                    shown = np.linspace(0, len(trace) - 1, min(len(trace), 400)).astype(int)
                    so_far = np.cumsum(np.abs(trace.sizes), dtype=np.int64)[shown]
                    (lines[label],) = axes.step(
                        trace.times[shown], so_far, f"C{label}", where="post", lw=0.9, alpha=0.7
                    )
            axes.set(xlabel="seconds", ylabel=f"{unit} {way}")
        figure.legend(
            list(lines.values()), list(map(_short, names)), loc="outside right upper", frameon=False
        )
        return _svg(figure)


def confusion(result: Classification, names: Sequence[str]) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure = _figure(5.4, 4.8)
        axes = figure.subplots()
        counts = np.array(result.confusion)
        shares = counts / counts.sum(axis=1, keepdims=True)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        figure.colorbar(image, shrink=0.7, label="share of the label's test traces")
        axes.set(xlabel="guess", ylabel="true label", title=_short(result.model))
        if len(names) <= MOST_TICKS:
            axes.set_xticks(range(len(names)), map(_short, names), rotation=90, fontsize=7)
            axes.set_yticks(range(len(names)), map(_short, names), fontsize=7)
        if len(names) <= MOST_LABELS:
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, str(count), ha="center", va="center", color=colour)
        return _svg(figure)


def precision_recall(curves: dict[str, list[OpenWorldPoint]]) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure = _figure(5.4, 4)
        axes = figure.subplots()
        for model, points in curves.items():
            recall, precision = np.array([(p.recall, p.precision) for p in points], float).T
            axes.plot(recall, precision, ".-", markersize=3, label=_short(model))
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
        axes.legend(frameon=False, title="Open world")
        return _svg(figure)


def defences(rows: list[dict[str, Any]]) -> bytes:
    """Accuracy against each cost. Pacer's modes are squares."""
    with matplotlib.rc_context(STYLE):
        figure = _figure(10, 4.2)
        costs = {"bandwidth_overhead": "added bandwidth", "median_delay_s": "median added delay, s"}
        both = figure.subplots(1, 2, sharey=True)
        for axes, (key, name) in zip(both, costs.items(), strict=True):
            marks = []
            for number, row in enumerate(rows):
                style = {"color": f"C{number % 10}", "fillstyle": "none" if number > 9 else "full"}
                shape = "s" if row["defence"].partition(",")[0] in modes.KEYS else "o"
                axes.vlines(row[key], *row["interval"], style["color"], lw=1)
                marks += axes.plot(row[key], row["accuracy"], shape, **style)
            marks.append(axes.axhline(rows[0]["chance"], color="grey", lw=0.8, ls="--"))
            axes.set(xlabel=name, ylim=(0, 1.03))
        both[1].set_xscale("symlog", linthresh=0.1)
        both[1].xaxis.set_major_formatter("{x:g}")
        both[0].set(ylabel="top-1 accuracy of the best attack")
        for axis in both[0].xaxis, both[0].yaxis:
            axis.set_major_formatter(PercentFormatter(1, 0))
        names = [*(_short(row["defence"]) for row in rows), "chance"]
        figure.legend(marks, names, loc="outside right upper", frameon=False)
        return _svg(figure)


def feature(finding: Finding, names: Sequence[str]) -> bytes:
    """The quartiles of one feature, by label. The label that stands out is red."""
    with matplotlib.rc_context(STYLE):
        figure = _figure(5.4, 3)
        axes = figure.subplots()
        scale, unit = (1e3, "ms") if finding.unit == "s" else (1, finding.unit)
        low, first, median, third, high = np.array(finding.quartiles, float).T * scale
        places = np.arange(len(names))
        colours = ["C3" if name == finding.label else "C0" for name in names]
        axes.vlines(places, low, high, colours, lw=0.7)
        axes.vlines(places, first, third, colours, lw=5, alpha=0.6)
        axes.scatter(places, median, 14, colours)
        axes.set(title=finding.feature, ylabel=unit, xlim=(-0.5, len(names) - 0.5))
        axes.ticklabel_format(axis="y", useOffset=False)
        if len(names) <= MOST_TICKS:
            axes.set_xticks(places, map(_short, names), rotation=90, fontsize=7)
        return _svg(figure)


def lateness(panels: dict[str, dict[str, Floats]]) -> bytes:
    """For each panel and series of seconds, the share of values that exceed each value."""
    with matplotlib.rc_context(STYLE):
        figure = _figure(9, 3.2)
        every = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (title, series) in zip(every, panels.items(), strict=True):
            shares = np.geomspace(1, 1e-3, 200)
            for name, values in series.items():
                axes.plot(np.maximum(np.quantile(values, 1 - shares) * 1e6, 1), shares, label=name)
            axes.set(title=title, xlabel="lateness, µs", xscale="log", yscale="log")
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter("{x:g}")
            axes.legend(frameon=False)
        every[0].set(ylabel="share of batches that are later")
        return _svg(figure)
