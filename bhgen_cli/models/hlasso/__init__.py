"""The hierarchical lasso: one regression on all variants, shrunk as their annotations suggest.

    logit P(y = 1) = Z a + Gᵀ β,   or   y ~ N(Z a + Gᵀ β, σ²)
    β_j ~ Laplace(λ_j),   λ_j = exp(−π₀ − W_j π)
    π₀ ~ N(−½ log(2 Σ var G_j), 2²),   π_k ~ N(0, 1),   log σ ~ N(0, 1)

G is [p, n] allele counts, Z is [n, q] covariates with the intercept, and W is [p, k]
annotations. For a quantitative trait, π₀'s prior is in units of the trait's standard deviation,
and σ's in units of its residual's on Z.
"""
