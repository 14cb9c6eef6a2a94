"""Writes the results into the manual's page."""

import os
import platform
import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[2] / "Documentation/performance.md"
PLOT = PAGE.with_suffix(".svg")
START, END = "<!-- make bench-page writes {} from here -->", "<!-- to here -->"


def plot(results):
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pacer", "font.size": 9})
    heights = [len(samples) + 1 for samples in results.plots.values()]
    figure = Figure(figsize=(7.5, 0.42 * sum(heights) + 0.6), layout="constrained")
    panels = figure.subplots(len(heights), height_ratios=heights)
    for axes, ((title, unit), samples) in zip(panels, results.plots.items(), strict=True):
        for place, (label, sample) in enumerate(samples.items()):
            peer = label in ("stunnel", "the last release", "wireguard-go", "direct")
            axes.barh(label, sample.median, 0.6, color="#c4c9cf" if peer else "#7fb0dc")
            axes.plot(sample.values, [place] * len(sample.values), "k.", markersize=4)
            where = {"xytext": (6, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"{sample.median:.2f}", (max(sample.values), place), **where)
        axes.set_title(f"{title} ({unit})", loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def machine():
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = found[1] if found else platform.machine()
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{len(os.sched_getaffinity(0))} CPUs ({model}), Linux {kernel}"


def write(table, results, rounds, load):
    lines = [
        f"Measured on {machine()}, at a load average of {load:.1f} beforehand.",
        f"Each figure is the median of {rounds} rounds, with the least and the most in brackets.",
        "",
        "| Measure | Result | Target | Met |",
        "| --- | --- | --- | --- |",
    ]
    for row in results.rows:
        met = {None: "", True: "yes", False: "**no**"}[row.met]
        lines.append(f"| {row.measure} | {row.result} | {row.target} | {met} |")
    if results.plots:
        plot(results)
        lines += ["", f"![Bars are medians, and dots are rounds]({PLOT.name})"]
    start = START.format(table)
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text("\n".join([before + start, *lines, END + rest.split(END, 1)[1]]))
