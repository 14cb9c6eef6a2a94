"""What the benchmarks hand back."""

from dataclasses import dataclass, field
from statistics import median


@dataclass(frozen=True)
class Sample:
    values: list[float]

    @property
    def median(self):
        return median(self.values)

    def over(self, peer):
        """Each value was measured beside the peer's of the same place."""
        return Sample([a / b for a, b in zip(self.values, peer.values, strict=True)])

    def less(self, peer):
        return Sample([a - b for a, b in zip(self.values, peer.values, strict=True)])

    def __format__(self, spec):
        low, high = min(self.values), max(self.values)
        if format(low, spec) == format(high, spec):
            return format(low, spec)
        return f"{self.median:{spec}} ({low:{spec}} to {high:{spec}})"


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    target: str = ""
    met: bool | None = None


@dataclass
class Results:
    rows: list[Row] = field(default_factory=list)
    # For each plot's title and unit: the samples by label.
    plots: dict[tuple[str, str], dict[str, Sample]] = field(default_factory=dict)

    def add(self, *fields):
        self.rows.append(row := Row(*fields))
        verdict = {None: "", True: "met", False: "MISSED"}[row.met]
        target = f"  [{row.target}: {verdict}]" if row.target else ""
        print(f"{row.measure}\n    {row.result}{target}", flush=True)


def interleaved(rounds, trials):
    """Run each trial once a round, so that all meet the same noise. Returns a Sample for each."""
    values = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: Sample([each[name] for each in values]) for name in trials}
