"""An audit, or a comparison of defences, as one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from html import escape

from . import plots, summary, tradeoff
from .audit import INCONCLUSIVE, LEAK, NO_LEAK_FOUND, Audit, usable
from .omissions import Omission
from .trace import Dataset

MEANING = {
    LEAK: "The shape of these traces depends on their labels.",
    NO_LEAK_FOUND: "That is no proof: a smaller leak, or one of another kind, may remain.",
    INCONCLUSIVE: "These traces show no leak, and can't rule out a plain one.",
}
HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
header { border-left: 6px solid; padding: .1rem 1rem; background: #f6f7f9 }
.leak { border-color: #c62828 } .no-leak-found { border-color: #2e7d32 }
.inconclusive { border-color: #b26a00 }
h2 { margin-top: 2rem; font-size: 1.2rem }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #dde1e6 }
img { width: 31rem; max-width: 100% } img.wide { width: 100% }
</style>"""


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table(table: summary.Table) -> str:
    if len(table) < 2:
        return ""
    rows = (
        "".join(_tag("td" if number else "th", cell) for cell in row)
        for number, row in enumerate(table)
    )
    return f'<div class="table"><table><tr>{"</tr><tr>".join(rows)}</tr></table></div>'


def _image(svg: bytes, description: str, style: str = "") -> str:
    # As an image, an SVG can run nothing, whatever a label holds.
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return f'<img class="{style}" alt="{escape(description)}" src="{source}">'


def html(audit: Audit, dataset: Dataset, title: str, note: str = "") -> str:
    names = list(audit.labels)
    page = [
        HEAD,
        _tag("title", f"{audit.verdict}: Pacer audit of {title}"),
        _tag("p", f"Pacer audit of {title}"),
        f'<header class="{audit.verdict}">',
        _tag("h1", f"Verdict: {audit.verdict}"),
        f"<ul>{''.join(_tag('li', reason) for reason in audit.reasons)}</ul>",
        _tag("p", MEANING[audit.verdict]),
        *(_tag("p", line) for line in note.splitlines()),
        "</header>",
        _tag("p", summary.sample(audit)),
        _tag("p", summary.sensitivity(audit)),
        *(_tag("p", line) for line in summary.leakage(audit)),
        *(_tag("p", str(omission)) for omission in audit.left_out),
        _tag("h2", "Traces"),
        _tag(
            "p",
            f"Up to {plots.TRACES_A_LABEL} traces of each of the first {plots.MOST_LABELS} labels."
            " Where shaping works, the colours don't separate.",
        ),
        _image(plots.traces(usable(dataset) if names else dataset), "Traffic over time", "wide"),
    ]
    if audit.classifiers:
        page += [
            _tag("h2", "Classifiers"),
            _tag(
                "p",
                "Each is scored on traces that it never saw. Shuffled is the same training with"
                " the labels dealt at random, and should be near chance. A model that found"
                " nothing is also tried on a planted leak, which it must find. Every p is corrected"
                " for all the tests of this audit.",
            ),
            _table(summary.classifier_table(audit)),
            _table(summary.measures_table(audit)),
            *(_table(summary.open_world_table(result)) for result in audit.classifiers),
            *(
                _image(plots.confusion(result, names), f"Confusion matrix of {result.model}")
                for result in audit.classifiers
            ),
        ]
    if curves := {
        c.model: c.measures.curve for c in audit.classifiers if c.measures and c.measures.curve
    }:
        page.append(_image(plots.precision_recall(curves), "Precision against recall"))
    if audit.leaks:
        page += [_tag("h2", "Features that leak"), _table(summary.leak_table(audit, 20))]
        page += [_image(plots.feature(leak, names), leak.feature) for leak in audit.leaks[:4]]
    counts = [[name, str(n)] for name, n in zip(dataset.names, dataset.counts, strict=True)]
    page += [_tag("h2", "Labels"), _table([["Label", "Traces"], *counts]), "</html>\n"]
    return "\n".join(page)


def of_defences(rows: list[tradeoff.Row], left_out: list[Omission], title: str) -> str:
    page = [HEAD, *(_tag(tag, f"Defences simulated on {title}") for tag in ("title", "h1"))]
    if rows[0]["accuracy"] is not None:
        description = "The best attack's accuracy against bandwidth, and against delay"
        page += [_tag("p", f"{description}. Lower and further left is better.")]
        page += [_image(plots.defences(rows), description, "wide")]
    page += [_table(tradeoff.table(rows)), _tag("p", tradeoff.CAVEAT)]
    page += [_tag("p", str(line)) for line in (*tradeoff.notes(rows), *left_out)]
    return "\n".join([*page, "</html>\n"])
