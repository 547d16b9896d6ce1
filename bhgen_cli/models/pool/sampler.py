"""The MCMC engine: the posterior of the quadrature, sampled site by site."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.pool_sampler import sample_site
from bhgen_cli.mcmc.chains import ESS_TARGET, R_HAT_TARGET, Sampling
from bhgen_cli.models.pool.learning import Hyper
from bhgen_cli.models.pool.study import Pools, Reads
from bhgen_cli.parallel import seeded

_COLUMNS = ("post_mean", "post_sd", "ci_lower", "ci_upper", "error_rate", "ess", "r_hat")
_FIRST_DRAWS = 2000  # over all chains
_MOST_SWEEPS = 100_000


def sample_sites(
    reads: Reads,
    names: Sequence[str],
    first_errors: Floats,
    pools: Pools,
    hyper: Hyper,
    sampling: Sampling,
) -> dict[str, Floats]:
    """Columns of the variants table. `names` key the sites' random streams."""
    layout, prior = pools.layout(reads), hyper.prior
    least = sampling.iterations or max(_FIRST_DRAWS // sampling.chains, 100)
    rows = np.empty((len(reads), len(_COLUMNS)))
    for site, name in enumerate(names):
        effect, u, r_hat, ess = sample_site(
            layout,
            reads.ref[site],
            reads.alt[site],
            asdict(prior),
            hyper.dispersion.value,
            float(prior.scale_of(first_errors[site])),
            seeded(sampling.seed, "site", name),
            sampling.chains,
            least,
            sampling.iterations or _MOST_SWEEPS,
            R_HAT_TARGET,
            ESS_TARGET,
        )
        interval = np.quantile(effect, [0.025, 0.975])
        rows[site] = effect.mean(), effect.std(), *interval, prior.error_at(u).mean(), ess, r_hat
    return dict(zip(_COLUMNS, rows.T.copy(), strict=True))
