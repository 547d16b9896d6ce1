"""Each variant's prior weights (protective, null, risk), from what an earlier study showed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bhgen_cli.arrays import Columns, Floats, Ints
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.special import Z_95, expit, log_sum_exp, logit, normal_cdf
from bhgen_cli.parallel import both, ordered_map, slices

UNINFORMED = np.array([0.01, 0.98, 0.01])
FLOOR = 1e-6
FEWEST_TO_LEARN = 1000
_FIRST_BIN = 100
_PIECE = 8192
_SHARES = ("q_opposite", "q_null", "q_same")


@dataclass(frozen=True)
class PriorEvidence:
    """−log₁₀ of the earlier p-value, NaN if there is none; the earlier z, 0 if it has no sign."""

    neg_log10_p: Floats
    z: Floats

    @staticmethod
    def none(n: int) -> PriorEvidence:
        return PriorEvidence(np.full(n, np.nan), np.zeros(n))


def fixed_weights(evidence: PriorEvidence) -> Floats:
    """The paper's rule: w₂ = exp(log₁₀ p), and the rest is split by the earlier z."""
    null = np.exp(-evidence.neg_log10_p)
    sides = [(1 - null) * normal_cdf(sign * evidence.z) for sign in (-1, 1)]
    weights = np.maximum(np.column_stack([sides[0], null, sides[1]]), FLOOR)
    weights[np.isnan(null)] = UNINFORMED
    normalised: Floats = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def should_learn(log_marginals: Floats, evidence: PriorEvidence) -> bool:
    """If there are variants enough, or if the fixed rule predicts them worse than no study would.

    The rule expects about a third to be associated. Where far fewer are, its discoveries are false.
    """
    if len(log_marginals) >= FEWEST_TO_LEARN:
        return True
    uninformed, fixed = (
        log_sum_exp(log_marginals + np.log(weights), axis=1).sum()
        for weights in (UNINFORMED, fixed_weights(evidence))
    )
    return bool(uninformed > fixed + 1e-6)


@dataclass(frozen=True)
class LearnedWeights:
    """`shares[bin]` is (opposite, null, same), against the sign of the earlier effect.

    Bin b holds the variants below the bins before it whose evidence is at least `edges[b]`. The
    last bin has no edge: it holds those with no prior information.
    """

    edges: Floats
    sizes: Ints
    shares: Floats
    pooled: Floats
    pooled_sd: Floats

    @staticmethod
    def of(values: Mapping[str, Any]) -> LearnedWeights:
        """From its fields as lists. Raises ValueError if they do not fit together."""
        edges, sizes = np.array(values["edges"], float), np.array(values["sizes"], np.int64)
        shares = np.array(values["shares"], float).reshape(len(edges) + 1, 3)
        pooled, sd = np.array([values["pooled"], values["pooled_sd"]], float).reshape(2, 3)
        sound = (shares > 0).all() and np.allclose(shares.sum(axis=1), 1)
        if not (sound and (np.diff(edges) <= 0).all() and sizes.shape == (len(shares),)):
            raise ValueError
        return LearnedWeights(edges, sizes, shares, pooled, sd)

    def __call__(self, evidence: PriorEvidence) -> Floats:
        by_sign = np.repeat(self.shares, 3, axis=0)
        _orient(by_sign.T, np.tile([-1.0, 0.0, 1.0], len(self.shares)))
        signs = np.sign(evidence.z).astype(np.int8)
        return by_sign.take(3 * _bins(self.edges, evidence.neg_log10_p) + 1 + signs, axis=0)

    def columns(self) -> Columns:
        used = self.sizes > 0
        return {
            "min_prior_neg_log_10_p_value": np.append(self.edges, np.nan)[used],
            "n_variants": self.sizes[used],
            **dict(zip(_SHARES, self.shares[used].T.copy(), strict=True)),
        }

    def parameters(self) -> list[Parameter]:
        """The pooled shares, with intervals that are normal on the logit scale."""
        reach = Z_95 * self.pooled_sd / (self.pooled * (1 - self.pooled))
        lower, upper = (expit(logit(self.pooled) + sign * reach) for sign in (-1, 1))
        return list(map(Parameter, _SHARES, self.pooled, self.pooled_sd, lower, upper, strict=True))


def _orient(values: Floats, z: Floats) -> None:
    """Swaps the outer two of `values[3, variant]` where z < 0, and averages them where z = 0."""
    kept, first, last = 0.5 + 0.5 * np.sign(z), values[0], values[2]
    values[0], values[2] = kept * first + (1 - kept) * last, kept * last + (1 - kept) * first


def _edges(neg_log10_p: Floats) -> Floats:
    """Bins of 100, 200, 400... from the strongest. Ties stay together, and a remnant joins in."""
    ranked = np.sort(-neg_log10_p[~np.isnan(neg_log10_p)])
    edges, done, size = [], 0, _FIRST_BIN
    while done < len(ranked):
        done = int(np.searchsorted(ranked, ranked[min(done + size, len(ranked)) - 1], "right"))
        if len(ranked) - done < _FIRST_BIN:
            done = len(ranked)
        # Half-way to the next bin, so that rounding cannot move a variant across.
        edges.append(-ranked[done - 1 : done + 1].mean() if done < len(ranked) else 0.0)
        size *= 2
    return np.array(edges)


def _bins(edges: Floats, neg_log10_p: Floats) -> Ints:
    informed = np.searchsorted(-edges[:-1], -neg_log10_p)
    return np.where(np.isnan(neg_log10_p), len(edges), informed)


def _ratio_sums(likelihoods: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Sums and cross products of likelihood / mixture, in pieces that stay in the cache."""
    products = np.zeros((3, 3))
    for rows in slices(likelihoods.shape[1], _PIECE):
        piece = likelihoods[:, rows]
        ratios = piece * (1 / (q @ piece))
        products += [[a @ b for b in ratios] for a in ratios]
    # Each variant's ratios average to 1 under q.
    return products @ q, products


def _fit_shares(likelihoods: Floats, counts: Floats, start: Floats) -> tuple[Floats, Floats]:
    """The fixed point of EM, q ∝ counts + Σ responsibilities, and its posterior sd.

    It maximises Σᵢ log(likelihoods[:, i] · q) + counts · log q, which is concave. EM would take
    hundreds of passes, so Newton's method does it, on relative changes of q. Subtracting
    total · Σ q frees it from the constraint that q sums to 1.
    """
    total = likelihoods.shape[1] + counts.sum()
    q = start
    for _ in range(500):
        sums, products = _ratio_sums(likelihoods, q)
        expected = counts + q * sums
        information = products * np.outer(q, q) + np.diag(counts)
        step = np.linalg.solve(information, expected - total * q)
        if np.abs(step).max() < 1e-6:
            break
        # Written so, a fall keeps the share positive, and is exact where its prior dominates.
        q = q * (1 + np.abs(step)) ** np.sign(step)
        q = q / q.sum()
    covariance = np.linalg.inv(information) * np.outer(q, q)
    along = covariance.sum(axis=1)
    return q, np.sqrt(np.abs(np.diag(covariance) - along**2 / along.sum()))


def learn_weights(
    log_marginals: Floats, evidence: PriorEvidence, strength: float, threads: int = 1
) -> LearnedWeights:
    """One pooled q from Dirichlet(T · (0.01, 0.98, 0.01)), then each bin's from Dirichlet(T q)."""
    likelihoods = np.empty((3, len(log_marginals)))

    def fit_pooled() -> tuple[Floats, Floats]:
        for rows in slices(len(log_marginals), _PIECE):
            piece = log_marginals[rows].T.copy()
            _orient(np.exp(piece - piece.max(axis=0), out=likelihoods[:, rows]), evidence.z[rows])
        return _fit_shares(likelihoods, strength * UNINFORMED, UNINFORMED)

    def form_bins() -> tuple[Floats, list[Ints]]:
        edges = _edges(evidence.neg_log10_p)
        bins = _bins(edges, evidence.neg_log10_p).astype(np.int8)
        return edges, [np.flatnonzero(bins == b) for b in range(len(edges) + 1)]

    fitted, binned = both(fit_pooled, form_bins, threads)
    (pooled, sd), (edges, members) = fitted, binned

    def fit_bin(rows: Ints) -> Floats:
        if not 0 < len(rows) < len(log_marginals):
            return pooled
        return _fit_shares(likelihoods.take(rows, axis=1), strength * pooled, pooled)[0]

    shares = np.array(list(ordered_map(fit_bin, members, threads)))
    return LearnedWeights(edges, np.array([len(rows) for rows in members]), shares, pooled, sd)
