"""The integrative Bayesian risk index (Quintana et al. 2012).

    logit P(y = 1) = Z a + Σ_g β_g Σ_{v in g} γ_v G_v        γ_v in {−1, 0, +1}
    log β_g ~ N(0, 0.5²)                                      a flat

For a quantitative trait the link is the identity, the load β_g is in residual standard deviations
σ, its median is 0.5, and log σ is flat. `prior` gives the priors on γ.

A *column* is a variant's genotypes, and a *row* is a variant in one gene. `joint` fits all genes
together by MCMC. `scan` fits each alone by importance sampling, and by the same MCMC where that
cannot be trusted. `path` measures the Bayes factors that are too strong for a chain to see.
"""
