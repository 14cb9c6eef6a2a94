"""The audit: run the tests and the classifiers, and reach one verdict."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pacer.base.errors import EXIT_DONE, EXIT_FAILED, EXIT_INCONCLUSIVE

from . import control as positive
from . import doubts as doubting
from . import leakage as leaking
from . import models, splits
from .classify import Classification, classify, smallest_accuracy
from .compare import Comparison, Finding, compare
from .doubts import FEWEST_TO_CLEAR as FEWEST_TO_CLEAR
from .doubts import FEWEST_TO_TEST
from .doubts import usable as usable
from .models import Settings
from .omissions import Omission
from .trace import Dataset

FORMAT = 1
LEAK, NO_LEAK_FOUND, INCONCLUSIVE = "leak", "no-leak-found", "inconclusive"
STATUS = {LEAK: EXIT_FAILED, NO_LEAK_FOUND: EXIT_DONE, INCONCLUSIVE: EXIT_INCONCLUSIVE}
ALPHA = 0.01
# A model that does this well on shuffled labels has got hold of them.
BROKEN_CONTROL = 1e-5


@dataclass(frozen=True)
class SmallestEffect:
    """What this sample would have shown four times in five. None: nothing, however large."""

    accuracy: float | None = None
    packets: float | None = None  # more or fewer in one label's traces
    bytes: float | None = None  # in the size of one typical packet
    seconds: float | None = None  # in the time of one typical packet


@dataclass(frozen=True)
class Audit:
    verdict: str
    reasons: list[str]
    alpha: float
    seed: int
    labels: dict[str, int]  # traces of each label that took part
    # Corrected over everything that was tried; `leak` means that this is at most alpha.
    p_value: float | None = None
    classifiers: list[Classification] = field(default_factory=list)
    features_tested: int = 0
    features_leaking: int = 0
    findings: list[Finding] = field(default_factory=list)  # the strongest, leaking or not
    smallest_effect: SmallestEffect = SmallestEffect()
    left_out: list[Omission] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)  # of "sizes" and "times"
    leakage: leaking.Leakage | None = None

    @property
    def best(self) -> Classification | None:
        return max(self.classifiers, key=lambda each: each.score.accuracy, default=None)

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.p_value <= self.alpha]

    def as_json(self) -> dict[str, Any]:
        """With the best classifier's figures at the top level."""
        best = self.best
        headline = {
            "model": best and best.model,
            "accuracy": best and best.score.accuracy,
            "interval": best and best.score.interval,
            "chance": best and best.chance,
            "shuffled_accuracy": best and best.shuffled and best.shuffled.accuracy,
        }
        whole = asdict(self)
        for each in whole["classifiers"]:
            del each["scores"]
        return {"format": FORMAT, "verdict": self.verdict, **headline, **whole}


def _corrected(result: Classification, factor: int) -> Classification:
    return replace(
        result, score=replace(result.score, p_value=min(result.score.p_value * factor, 1))
    )


def _smallest(
    found: Comparison, results: list[Classification], alpha: float, lacking: list[str]
) -> SmallestEffect:
    total, packet = (family.smallest_shift(alpha) for family in (found.totals, found.packets))
    accuracy = None
    if results:
        first, folds = results[0], len(results[0].folds)
        share = alpha / len(results) / folds
        accuracy = smallest_accuracy(first.tested // folds, first.chance, share)
    return SmallestEffect(
        accuracy,
        None if total is None else max(total * found.count_noise, 1),
        None if packet is None or "sizes" in lacking else max(packet * found.size_noise, 1),
        None if packet is None or "times" in lacking else max(packet * found.time_noise, 1e-6),
    )


def audit(
    everything: Dataset,
    model_names: Sequence[str] = ("kfp",),
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    alpha: float = ALPHA,
    control: bool = True,
    *,
    folds: int = 1,
    leakage: bool = False,
    before_training: Callable[[str], None] = lambda news: None,
) -> Audit:
    """Traces that tell nothing of their labels give `leak` with probability at most alpha."""
    factories = {name: models.find(name) for name in model_names}
    dataset = usable(everything).canonical()
    labels, left_out = dataset.count_of, everything.left_out.listed()
    doubts = list(doubting.of_size(everything))
    if few := [name for name in everything.names if name not in labels]:
        what = f"traces of labels that have fewer than {FEWEST_TO_TEST}"
        left_out.append(Omission(what, len(everything) - len(dataset), few[0]))
    if len(labels) < 2:
        doubts.append(f"fewer than two labels have the {FEWEST_TO_TEST} traces that a test needs")
        return Audit(INCONCLUSIVE, doubts, alpha, settings.seed, labels, left_out=left_out)

    splits.check(dataset, folds)

    # Alpha is shared equally: totals, single packets, and the classifiers together.
    shares = 3 if factories else 2
    found = compare(dataset, settings.seed)
    findings = sorted(
        (
            replace(finding, p_value=min(finding.p_value * shares, 1))
            for finding in found.totals.findings() + found.packets.findings()
        ),
        key=lambda finding: finding.p_value,
    )
    evidence = [(f.p_value, f"{f.feature} sets label {f.label!r} apart") for f in findings[:1]]
    if factories:
        early = [f"a leak: {reason}" for p_value, reason in evidence if p_value <= alpha]
        before_training(f"the statistical tests find {early[0] if early else 'no leak'}")
    results = []
    for name, factory in factories.items():
        result = classify(dataset, name, factory, settings, control, folds)
        result = _corrected(result, shares * len(factories))
        # A model that finds a leak has shown that it can.
        if result.score.p_value > alpha:
            planted = positive.planted(dataset, settings.seed)
            trial = classify(planted, name, factory, settings, False, purpose="planted")
            result = replace(result, planted=trial.score)
        results.append(result)

    for result in results:
        if result.shuffled and result.shuffled.p_value < BROKEN_CONTROL:
            doubts.append(f"{result.model} beats chance on shuffled labels, so it can't be trusted")
        else:
            rates = f"{result.score.accuracy:.1%} of unseen traces; chance is {result.chance:.1%}"
            evidence.append((result.score.p_value, f"{result.model} recognises {rates}"))
        if result.planted and result.planted.p_value > positive.PASS:
            doubts.append(
                f"{result.model} misses a plain leak that was planted, so its failure shows"
                " nothing; mend it, or give it more --epochs"
            )
    has = {"sizes": dataset.has_sizes, "times": dataset.has_times}
    lacking = [what for what, present in has.items() if not present]
    smallest = _smallest(found, results, alpha / shares, lacking)
    families = found.totals, found.packets
    if any(family.smallest_shift(alpha / shares) is None for family in families):
        doubts.append("too few traces to show even a packet that is always late; record more")

    proofs = [reason for p_value, reason in evidence if p_value <= alpha]
    if not proofs:
        doubts += doubting.of_reading(everything, settings.seed, alpha)
    if proofs:
        verdict, reasons = LEAK, proofs
    elif doubts:
        verdict, reasons = INCONCLUSIVE, doubts
    else:
        verdict, reasons = NO_LEAK_FOUND, ["no test or classifier tells the labels apart"]
    return Audit(
        verdict,
        reasons,
        alpha,
        settings.seed,
        labels,
        p_value=min((p_value for p_value, _ in evidence), default=1.0),
        classifiers=results,
        features_tested=sum(family.features for family in families),
        features_leaking=sum(family.significant(alpha / shares) for family in families),
        findings=findings,
        smallest_effect=smallest,
        left_out=left_out,
        lacking=lacking,
        leakage=leaking.estimate(dataset, results, settings.seed) if leakage else None,
    )
