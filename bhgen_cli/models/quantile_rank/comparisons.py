"""The two rankings with which the paper compares its own.

linear: T_j ~ N(V_j, 1) and V_j ~ N(x_j·β, s²), by least squares. The score is E[V_j | T_j].
filter: the score is the number of annotations present.
"""

import math

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.quantile_rank.quantile import log10_against_null
from bhgen_cli.models.quantile_rank.rows import Predictors, Ranking, Rows, normal_parameters
from bhgen_cli.models.special import log_normal_cdf

# |z| has variance 0.36 under the null, less than the model's noise alone. The estimate of s² is
# then 0, which would rank by the annotations and ignore the data.
LEAST_VARIANCE = 0.25


def rank_linearly(statistic: Floats, predictors: Predictors) -> Ranking:
    rows, design = Rows.each(predictors, statistic), predictors.design

    def cross_products(run: slice) -> Floats:
        both: Floats = np.vstack([design[:, run], statistic[run]])
        product: Floats = both @ both.T
        return product

    products = np.sum(list(rows.map(cross_products, 1)), axis=0)
    inverse = np.linalg.inv(products[:-1, :-1])
    beta = inverse @ products[-1, :-1]
    residual = (products[-1, -1] - beta @ products[-1, :-1]) / max(len(statistic) - len(beta), 1)
    variance = max(residual - 1, LEAST_VARIANCE)
    total, held = 1 + variance, predictors.for_ranking(beta)

    parts: list[Floats] = list(rows.map(lambda run: held @ design[:, run], 1))
    prior_mean = np.concatenate(parts)
    mean = prior_mean + variance / total * (statistic - prior_mean)
    log_density = -0.5 * ((statistic - prior_mean) ** 2 / total + math.log(2 * math.pi * total))
    log_density -= log_normal_cdf(prior_mean / math.sqrt(total))
    transform = predictors.to_given_units()
    parameters = normal_parameters(predictors.names, transform, beta, total * inverse)
    parameters.append(Parameter("residual_variance", variance, math.nan, math.nan, math.nan))
    sd = np.full(len(mean), math.sqrt(variance / total))
    return Ranking(mean, mean, sd, log10_against_null(log_density, statistic), parameters)


def rank_by_count(annotations: Annotations) -> Ranking:
    """An annotation is present where it exceeds its mean, which for a 0/1 column is where 1."""
    present = annotations.values > annotations.values.mean(axis=0, dtype=np.float64)
    unknown = np.full(len(present), np.nan)
    return Ranking(present.sum(axis=1).astype(np.float64), unknown, unknown, unknown, [])
