"""The Metropolis moves of the sampler, shaped by the Gaussian approximation.

θ moves in three ways:

- with the effects held still, which mixes where the data determine them;
- with the effects carried along in the directions that their priors determine;
- for a binary trait, with the whole predictor stretched, which mixes under separation.

For the second, let S be the diagonal matrix of changes in log scale, T the sites' precisions and
Σ the covariance. The flow dβ/dt = Σ T S β changes Σ as the new scales would, and leaves alone
the sum of variants in LD if the data fix it. It is followed exactly, in its eigenvectors.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats, Singles
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.problem import Problem
from bhgen_cli.models.hlasso.propagation import Propagation

FLOW_BLOCK = 640
_WINDOW = 1024
_PAIR_R2 = 0.5


class Carry(IntEnum):
    NONE, FLOW, WHOLE = range(3)


@dataclass(frozen=True)
class Moves:
    """A step t of move m adds t `directions[m]` to θ and multiplies λ by exp(t rate_powers[m]).

    It multiplies the effects' coordinates by exp(t effect_powers[m]). The flows come first, and
    `into` and `back` [flow, p, block] are their block-diagonal changes of coordinates.
    """

    directions: Floats
    carries: NDArray[np.int32]
    rate_powers: Floats
    effect_powers: Floats
    into: Singles
    back: Singles


def _prior_share(start: Propagation, rows: slice) -> tuple[Floats, Floats]:
    """The eigensystem of T^½ Σ T^½ for one block, with the other blocks as noise."""
    explained = 1 / (1 + start.tau * start.cavities.errors**2)
    noise = start.variances.spread * (1 - explained[rows].sum() / explained.sum())
    weights = start.weights / (1 + start.weights * noise)
    scaled = start.problem.genotypes[rows] * np.sqrt(weights) / np.sqrt(start.tau[rows, None])
    information, axes = np.linalg.eigh(scaled @ scaled.T)
    # The floor keeps the change of coordinates invertible in single precision.
    return np.maximum(1 / (1 + np.abs(information)), 1e-4), axes


def _fill_flows(moves: Moves, start: Propagation) -> None:
    flows, p, size = moves.into.shape
    for first in range(0, p if flows else 0, size):
        rows = slice(first, first + size)
        shares, axes = _prior_share(start, rows)
        half, root = axes * np.sqrt(shares), np.sqrt(start.tau[rows])
        for m in range(flows):
            powers, turn = np.linalg.eigh((half.T * -moves.rate_powers[m, rows]) @ half)
            moves.effect_powers[m, rows] = powers
            moves.into[m, rows, : len(root)] = ((half / shares) @ turn).T * root
            moves.back[m, rows, : len(root)] = (half @ turn) / root[:, None]


def plan_moves(start: Propagation, prior: Prior, covariance: Floats, learning: bool) -> Moves:
    """Unless `learning`, the penalties stay as they are."""
    problem, units = prior.problem, np.eye(len(covariance))
    variances, axes = np.linalg.eigh(covariance)
    steps = list((axes * np.sqrt(variances)).T) if learning else []
    plan = [(step, carry) for carry in (Carry.FLOW, Carry.NONE) for step in steps]
    if not problem.binary:
        plan.append((0.1 * units[-1], Carry.NONE))
    elif learning:
        plan.append((units[0], Carry.WHOLE))
    directions = np.reshape([direction for direction, _ in plan], (-1, len(units)))
    carries = np.array([carry for _, carry in plan], np.int32)
    shifts = directions @ prior.design.T
    size = -(-problem.p // -(-problem.p // FLOW_BLOCK))
    into, back = np.zeros((2, len(steps), problem.p, size), np.float32)
    moves = Moves(directions, carries, -shifts, shifts * (carries[:, None] > 0), into, back)
    _fill_flows(moves, start)
    return moves


def pairs_in_ld(problem: Problem) -> NDArray[np.int32]:
    """Rows of two nearby variants and the sign of their correlation."""
    pairs = []
    for start in range(0, problem.p, _WINDOW):
        rows = problem.unit_rows(slice(start, start + 2 * _WINDOW))
        correlations = rows[:_WINDOW] @ rows.T
        first, second = np.nonzero(np.triu(correlations**2 > _PAIR_R2, 1))
        signs = np.sign(correlations[first, second])
        pairs.append(np.column_stack([start + first, start + second, signs]).astype(np.int32))
    return np.concatenate(pairs)
