"""An audit in words and tables, for the terminal and for the report."""

from collections.abc import Sequence

from .audit import Audit
from .classify import Classification

Table = list[list[str]]  # the first row is the heading


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return "no such packet"
    if unit != "s":
        return f"{value:,.0f} {unit.removesuffix('s') if round(value) == 1 else unit}"
    if abs(value) < 1e-3:
        return f"{value * 1e6:.1f} µs"
    return f"{value * 1e3:.3f} ms" if abs(value) < 1 else f"{value:.6f} s"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def probability(value: float) -> str:
    return "<1e-99" if value < 1e-99 else f"{value:.2g}"


def classifier_table(audit: Audit) -> Table:
    return [["Model", "Top-1", "95% interval", "Chance", "Shuffled", "Planted", "Tested", "p"]] + [
        [
            result.model,
            percent(result.score.accuracy),
            " to ".join(map(percent, result.score.interval)),
            percent(result.chance),
            percent(result.shuffled.accuracy if result.shuffled else None),
            percent(result.planted.accuracy if result.planted else None),
            str(result.tested),
            probability(result.score.p_value),
        ]
        for result in audit.classifiers
    ]


def measures_table(audit: Audit) -> Table:
    """For models that found something. The others' would be noise."""
    rows = [["Model", "Top-2", "Top-5", "F1", "Folds", "Easiest pair", "Hardest pair"]]
    for result in audit.classifiers:
        if (found := result.measures) and result.score.p_value <= audit.alpha:
            folds = list(map(percent, sorted(result.folds)))
            rows.append(
                [
                    result.model,
                    *map(percent, (found.top.get(2), found.top.get(5), found.f1)),
                    f"{folds[0]} to {folds[-1]}" if len(folds) > 1 else "-",
                    *(
                        f"{' and '.join(pairs[0].labels)}: {percent(pairs[0].accuracy)}"
                        for pairs in (found.easiest_pairs, found.hardest_pairs)
                    ),
                ]
            )
    return rows


def leakage(audit: Audit) -> list[str]:
    if not (found := audit.leakage):
        return []
    return [
        f"A trace gives away {found.bits:.2f} to {found.bits_at_most:.2f} of its label's"
        f" {found.label_bits:.2f} bits. No attacker with our features errs less than an estimated"
        f" {found.least_error:.1%}."
    ]


def open_world_table(result: Classification) -> Table:
    return [[f"Open world: {result.model}, threshold", "Precision", "Recall", "False alarms"]] + [
        [
            f"{point.threshold:.1f}",
            *map(percent, (point.precision, point.recall, point.false_positive_rate)),
        ]
        for point in result.open_world or []
    ]


def leak_table(audit: Audit, rows: int) -> Table:
    return [["Feature that leaks", "Label", "Its median", "The rest's", "Test", "p"]] + [
        [
            leak.feature,
            leak.label,
            quantity(leak.ours, leak.unit),
            quantity(leak.rest, leak.unit),
            leak.test,
            probability(leak.p_value),
        ]
        for leak in audit.leaks[:rows]
    ]


def sample(audit: Audit) -> str:
    return (
        f"{sum(audit.labels.values()):,} traces of {len(audit.labels)} labels were tested;"
        f" {audit.features_leaking:,} of {audit.features_tested:,} features differ."
        f" Alpha {audit.alpha:g} over all tests, seed {audit.seed}."
    )


def sensitivity(audit: Audit) -> str:
    effect = audit.smallest_effect
    parts = [f"an accuracy of {effect.accuracy:.1%}"] if effect.accuracy else []
    if effect.packets:
        parts.append(f"{quantity(effect.packets, 'packets')} more in a trace")
    changes = [f"larger by {quantity(effect.bytes, 'bytes')}"] if effect.bytes else []
    changes += [f"later by {quantity(effect.seconds, 's')}"] if effect.seconds else []
    if changes:
        parts.append(f"one packet {' or '.join(changes)}")
    text = f"The smallest effect that this sample could show: {'; '.join(parts) or 'none'}."
    if lacking := " or ".join(audit.lacking):
        text += f" These traces have no {lacking}, so a leak in those can't show."
    return text


def aligned(table: Sequence[Sequence[str]]) -> str:
    # A label is the user's text, and must not drive the terminal.
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def text(audit: Audit) -> str:
    tables = [classifier_table(audit), measures_table(audit)]
    tables += [*map(open_world_table, audit.classifiers), leak_table(audit, 5)]
    return "\n\n".join(
        [
            "\n".join([f"Verdict: {audit.verdict}", *(f"  {reason}" for reason in audit.reasons)]),
            *(aligned(table) for table in tables if len(table) > 1),
            "\n".join(
                [sample(audit), sensitivity(audit), *leakage(audit), *map(str, audit.left_out)]
            ),
        ]
    )
