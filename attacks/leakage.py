"""How many bits of its label a trace gives away, and how small any attacker's error can be.

The error is bounded as Cherubin does (PoPETs 2017), from that of the nearest neighbour. Bits are
the mutual information that WeFDE measures (Li, Guo and Hopper, CCS 2018). Both hold only for
attackers who see no more in a trace than our features and models do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import NearestNeighbors

from .classify import Classification
from .models.forest import features
from .progress import progress
from .trace import Dataset, Floats, Ints

MOST_TRACES = 10_000
BINS = 16
# Many features that tell nothing would drown the few that do, so the best are also tried alone.
BEST_FEATURES = (1, 4, 16, 64, None)


@dataclass(frozen=True)
class Leakage:
    label_bits: float  # all that there is to learn
    bits: float  # that an attack got: the leak is at least this
    bits_at_most: float  # from `least_error`
    best_feature_bits: float
    neighbour_error: float
    least_error: float  # of any attacker


def least_error(neighbour_error: float, classes: int) -> float:
    """Cover and Hart's bound on the Bayes error, which holds as the sample grows."""
    blind = 1 - 1 / classes
    return float(blind * (1 - np.sqrt(max(1 - neighbour_error / blind, 0))))


def least_doubt(error: float, classes: int) -> float:
    """Kovalevsky's bound: the bits that an attacker lacks, if she can't err less than this."""
    choices = np.arange(1, classes + 1)
    return float(np.interp(error, 1 - 1 / choices, np.log2(choices)))


def _neighbour_error(table: Floats, labels: Ints, rng: np.random.Generator) -> float:
    """Leaving each trace out in turn. A little noise chooses among equal neighbours."""
    blurred = table + rng.normal(0, 1e-4, table.shape)
    nearest = NearestNeighbors(n_neighbors=1).fit(blurred).kneighbors(return_distance=False)
    return float(np.mean(labels[nearest[:, 0]] != labels))


def _feature_bits(ranks: Floats, labels: Ints, rng: np.random.Generator) -> Floats:
    """Of each column, in equal bins, less what shuffled labels seem to share with it."""
    bins, shuffled = (ranks * BINS).astype(np.int64), rng.permutation(labels)
    nats = [mutual_info_score(labels, one) - mutual_info_score(shuffled, one) for one in bins.T]
    return np.asarray(np.maximum(nats, 0) / np.log(2))


def _model_bits(truth: Ints, odds: Floats) -> float:
    """The labels' entropy less the model's cross-entropy, once its confidence is calibrated."""
    prior = np.bincount(truth, minlength=odds.shape[1]) / len(truth)
    logs = np.log(odds.clip(0) + 1e-3)

    def cross_entropy(settings: Floats) -> float:
        sharpness, doubt = settings
        right = special.softmax(sharpness * logs, axis=1)[np.arange(len(truth)), truth]
        return float(-np.log2((1 - doubt) * right + doubt * prior[truth]).mean())

    best = optimize.minimize(cross_entropy, [1, 0.1], bounds=[(0, 20), (1e-6, 1)])
    return float(stats.entropy(prior, base=2) - best.fun)


def estimate(dataset: Dataset, results: Sequence[Classification], seed: int) -> Leakage:
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(dataset))[:MOST_TRACES]
    labels, classes = dataset.labels[chosen], len(dataset.names)
    table = np.stack([features(dataset.traces[n]) for n in progress(chosen, "Leakage", "trace")])
    ranks = stats.rankdata(table, axis=0) / (len(table) + 1)
    by_feature = _feature_bits(ranks, labels, rng)
    order = np.argsort(-by_feature, kind="stable")

    errors = [_neighbour_error(ranks[:, order[:count]], labels, rng) for count in BEST_FEATURES]
    bits = [0.0] if results else [float(by_feature.max())]
    for truth, odds in (result.scores for result in results if result.scores):
        some = rng.permutation(len(truth))[:MOST_TRACES]
        errors.append(_neighbour_error(odds[some], truth[some], rng))
        bits.append(_model_bits(truth, odds))

    # The bound is an estimate, so never let it promise more than an attack has already refuted.
    achieved = [1 - result.score.accuracy for result in results]
    blind = 1 - float(dataset.counts.max()) / len(dataset)
    error = min(least_error(min(errors), classes), blind, *achieved)
    entropy = float(stats.entropy(dataset.counts, base=2))
    got = min(max(bits), entropy)
    most = max(entropy - least_doubt(error, classes), got)
    return Leakage(entropy, got, most, float(by_feature.max()), min(errors), error)
