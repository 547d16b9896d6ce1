"""The probability that several weak genes are all null, for many sets of them at once.

Each sweep gives an unbiased estimate for each set, as a product over its genes. That is far cheaper
than fading, but too noisy for a large set, or for one whose genes stand in for each other.
"""

from collections.abc import Sequence

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.genepath import Sampler
from bhgen_cli.models.special import log_sum_exp

_BATCH = 8
# Each round takes the total of batches to the next of these.
_ROUNDS = (8, 24, 48, 96, 216)
# With fewer effective weights than this, their spread says nothing of the error.
_FEWEST_EFFECTIVE = 12
# The largest weights come while a gene is null, so a run must be long enough to see that often.
_VISITS = 12
RAREST_WEIGHED = np.log(0.01)
# A set whose error is still above this after the second round is given up.
_HOPELESS = 3.5


def weigh(
    samplers: Sequence[Sampler], sets: Sequence[Sequence[int]], apart: Floats, tolerance: float
) -> Floats:
    """[sets, 2]: each log probability and its standard error. `apart` is each gene's own."""
    fewest = np.array([_VISITS / np.exp(apart[list(genes)].min()) for genes in sets])
    weights = np.empty((_ROUNDS[-1], _BATCH, len(sets)))
    result, active, done = np.empty((len(sets), 2)), np.arange(len(sets)), 0
    for total in _ROUNDS:
        genes = np.concatenate([sets[k] for k in active.tolist()])
        start = np.cumsum([0, *(len(sets[k]) for k in active.tolist())])
        for batch in range(done, total):
            sampler = samplers[batch % len(samplers)]
            weights[batch][:, active] = sampler.weigh_nulls(_BATCH, genes, start)
        result[active], done = _summarise(weights[:total, :, active]), total
        errors = result[active, 1]
        unsure = (errors > tolerance) | (total * _BATCH < fewest[active])
        active = active[unsure & ((errors < _HOPELESS) | (total == _ROUNDS[0]))]
        if not len(active):
            break
    return result


def _summarise(log_weights: Floats) -> Floats:
    """From [batches, sweeps, sets]. Where a few weights rule, the error is the bias that
    log-normal weights with the same upper tail would have."""
    batches, sweeps, _ = log_weights.shape
    log_mean = log_sum_exp(log_weights, axis=(0, 1)) - np.log(batches * sweeps)
    weights = np.exp(log_weights - log_mean)
    effective = batches * sweeps / (weights**2).mean(axis=(0, 1))
    between = weights.mean(axis=1).var(axis=0, ddof=1) / batches
    error = np.sqrt(np.maximum(between, 1 / effective - 1 / (batches * sweeps)))
    middle, upper = np.quantile(log_weights, [0.5, 0.933], axis=(0, 1))
    sd = (upper - middle) / 1.5
    bias = np.maximum(np.maximum(sd, 1), sd**2 / 4)
    return np.column_stack([log_mean, np.where(effective < _FEWEST_EFFECTIVE, bias, error)])
