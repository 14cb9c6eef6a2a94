"""The table of every attack in Documentation/attack-results.md, and its row of Tor traces."""

from pacer.attacks import formats, summary

from .lab import judge

TOR = "traces/wang14_20x90.tar.xz"
TOR_WINDOW = 0.2


def judge_tor(run):
    yield "tor", judge(run, "tor", formats.load(run.data / TOR), TOR_WINDOW), 0.9


def markdown(results):
    """Top-1 accuracy, with a row for each audit and a column for each model."""
    models = list({each.model: None for audit in results.values() for each in audit.classifiers})
    rows = [["Traces", "Chance", *(f"`{model}`" for model in models), "Verdict", "p"]]
    rows.append(["---"] * len(rows[0]))
    for name, audit in results.items():
        found = {each.model: each.score.accuracy for each in audit.classifiers}
        shares = map(summary.percent, [audit.best.chance, *map(found.get, models)])
        rows.append([name, *shares, f"`{audit.verdict}`", summary.probability(audit.p_value)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
