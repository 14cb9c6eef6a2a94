"""The report of `pacer cluster`: one HTML page that needs no script and no other file."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from . import anonymity
from .tradeoff import Outcome, Tradeoff

WIDTH, HEIGHT = 820, 420
LEFT, RIGHT, TOP, BOTTOM = 76, 24, 14, 52
SHOWN_GROUPS = 100
LEAST_PADDING = 1e-4  # A logarithmic axis has no zero, so anything less is drawn here.
CURVE_COLOURS = ("#0b62a4", "#7a5195")
ROUNDING_COLOURS = ("#c2410c", "#3f7d20")
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2rem; }
svg { width: 100%; font-size: 14px; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #ddd; }
th:first-child, td:first-child { text-align: left; }
.exposed { color: #b91c1c; font-weight: 600; }
.key span { margin-right: 1.2rem; display: inline-block; }
.note { color: #555; font-size: .9rem; }
"""


def percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 1 else f"{share * 100:.3g}%" if share >= 1e-5 else "0%"


class _Axes:
    """Both logarithmic, in whole powers of ten upward."""

    def __init__(self, objects: int, paddings: list[float]) -> None:
        self.right = math.log10(max(objects, 10))
        self.low = math.floor(math.log10(max(min(paddings), LEAST_PADDING)))
        self.high = max(math.ceil(math.log10(max(*paddings, LEAST_PADDING))), self.low + 1)

    def x(self, members: float) -> float:
        return round(LEFT + 12 + (WIDTH - LEFT - RIGHT - 12) * math.log10(members) / self.right, 1)

    def y(self, padding: float) -> float:
        share = (math.log10(max(padding, LEAST_PADDING)) - self.low) / (self.high - self.low)
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * share, 1)

    def draw(self) -> Iterator[str]:
        floor = HEIGHT - BOTTOM
        for power in range(self.low, self.high + 1):
            y, share = self.y(10**power), 10**power
            label = ("≤ " if share <= LEAST_PADDING else "") + percent(share)
            if power > 0:
                label = f"{share:,}×" if power < 6 else f"1e{power}×"
            yield f'<path d="M{LEFT} {y}H{WIDTH - RIGHT}" stroke="#e2e2e2"/>'
            yield f'<text x="{LEFT - 6}" y="{y + 5}" text-anchor="end">{label}</text>'
        for power in range(int(self.right) + 1):
            x = self.x(10**power)
            yield f'<path d="M{x} {TOP}V{floor}" stroke="#e2e2e2"/>'
            yield f'<text x="{x}" y="{floor + 20}" text-anchor="middle">{10**power:,}</text>'
        yield (
            f'<text x="{WIDTH / 2}" y="{HEIGHT - 6}" text-anchor="middle">'
            "Objects in the smallest class (more is more private)</text>"
        )

    def mark(self, label: str, outcome: Outcome, radius: int, paint: str) -> str:
        return (
            f'<circle cx="{self.x(outcome.smallest)}" cy="{self.y(outcome.mean)}" r="{radius}" '
            f"{paint}><title>{escape(label)}: at least {outcome.smallest:,} in a class, "
            f"{percent(outcome.mean)} mean padding</title></circle>"
        )


def _plot(objects: int, chosen: Outcome, tradeoff: Tradeoff) -> str:
    shown = [chosen, *tradeoff.roundings.values()]
    shown += [outcome for curve in tradeoff.curves.values() for outcome in curve.values()]
    axes = _Axes(objects, [outcome.mean for outcome in shown] + [o.worst for o in shown])
    parts = list(axes.draw())
    key = ["<span>◯ These classes</span>"]
    for (label, curve), colour in zip(tradeoff.curves.items(), CURVE_COLOURS, strict=False):
        ordered = sorted(curve.values(), key=lambda outcome: outcome.smallest)
        for figure, dashes in (("mean", "none"), ("worst", "5 5")):
            points = " ".join(f"{axes.x(o.smallest)},{axes.y(getattr(o, figure))}" for o in ordered)
            parts.append(
                f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" '
                f'stroke-dasharray="{dashes}"/>'
            )
        parts += [axes.mark(label, outcome, 3, f'fill="{colour}"') for outcome in ordered]
        key.append(f'<span style="color:{colour}">━ {escape(label)}</span>')
    for (label, outcome), colour in zip(tradeoff.roundings.items(), ROUNDING_COLOURS, strict=True):
        parts.append(axes.mark(label, outcome, 6, f'fill="{colour}"'))
        key.append(f'<span style="color:{colour}">● {escape(label)}</span>')
    parts.append(
        axes.mark("These classes", chosen, 9, 'fill="none" stroke="#000" stroke-width="2"')
    )
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Padding against class size">'
        f'{"".join(parts)}</svg><p class="key">{"".join(key)}</p>'
    )


def _table(heading: str, rows: dict[str, Outcome]) -> str:
    headings = (heading, "Classes", "Smallest", "Left alone", "Mean padding", "Worst padding")
    lines = ["".join(f"<th>{escape(text)}</th>" for text in headings)]
    for label, outcome in rows.items():
        exposed = ' class="exposed"' if outcome.alone else ""
        lines.append(
            f"<td>{escape(label)}</td><td>{outcome.classes:,}</td><td>{outcome.smallest:,}</td>"
            f"<td{exposed}>{outcome.alone:,}</td>"
            f"<td>{percent(outcome.mean)}</td><td>{percent(outcome.worst)}</td>"
        )
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def summary(objects: int, noun: str, chosen: Outcome) -> str:
    return (
        f"{objects:,} {noun} in {chosen.classes:,} groups of at least {chosen.smallest:,}. "
        f"Padding is {percent(chosen.mean)} on average, and {percent(chosen.worst)} at worst."
    )


def _crowds(crowds: list[anonymity.Crowd]) -> str:
    if not crowds:
        return ""
    rows = "".join(
        f"<tr><td>{c.group}</td><td>{c.kind}</td><td>{c.members:,}</td><td>{c.visits:,}</td>"
        f"<td>{c.effective_size:,.10g}</td></tr>"
        for c in sorted(crowds, key=lambda crowd: crowd.effective_size)[:SHOWN_GROUPS]
    )
    return f"""<h2>Effective sizes</h2>
<p>An observer who knows a reply's class and kind guesses the member that is fetched most.
If she is right once in N, the effective size is N. {anonymity.summary(crowds)}
These are the smallest; groups.csv has them all.</p>
<div class="scroll"><table>
<tr><th>Group</th><th>Kind</th><th>Members</th><th>Visits</th><th>Effective size</th></tr>
{rows}</table></div>"""


def render(
    source: str,
    objects: int,
    noun: str,
    chosen: Outcome,
    tradeoff: Tradeoff,
    crowds: Sequence[anonymity.Crowd] = (),
    warnings: Sequence[str] = (),
) -> str:
    curves = "".join(
        f"<h2>{escape(label)}, at each class size</h2>"
        + _table("--min-size", {f"{min_size:,}": outcome for min_size, outcome in curve.items()})
        for label, curve in tradeoff.curves.items()
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Classes for {escape(source)}</title>
<style>{STYLE}</style>
<h1>Classes for {escape(source)}</h1>
<p>{summary(objects, noun, chosen)}
An observer learns the class of each reply, but not which member was sent.</p>
{"".join(f'<p class="exposed">Warning: {escape(each)}.</p>' for each in warnings)}
<h2>Padding against class size</h2>
{_plot(objects, chosen, tradeoff)}
<p class="note">Solid lines and dots show the mean over all {noun}, and dashed lines the worst one.
Padding is padded bytes / real bytes − 1, before headers, TLS and whole cells.
The lines assume that the tunnel can hold any number of classes.</p>
<h2>Beside rounding</h2>
<p>An object that is left alone in a class is given away by its size.</p>
{_table("Method", {"These classes": chosen, **tradeoff.roundings})}
{_crowds(list(crowds))}
{curves}
</html>
"""
