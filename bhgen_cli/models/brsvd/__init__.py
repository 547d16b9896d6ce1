"""All variants in one regression (Kwon et al. 2011).

    y = Z a + G′β + e,   e ~ N(0, σ² I),   β_j ~ N(0, m σ² w_j),   a flat,   p(σ²) ∝ 1/σ²

G is [k, n], the centred allele counts, and Z is [n, q]. w_j is 1, or one over the variant's
variance if genotypes are standardised. For a binary trait y is a latent liability and σ² = 1.

Everything follows from the kinship K = G′ diag(w) G. With M the projection off Z,

    P = M (I + m MKM)⁻¹ M,   E β_j = m w_j g′P y,   Var β_j = σ² m w_j (1 − m w_j g′P g),
    z_j = g′P y / √(σ² g′P g),   h² = m t / (m t + 1),   t = trace(K) / n.

`genome` reads the genotypes once and picks a solver, `decomposition` or `iterative`. `fit` learns
m, and `analysis` goes through the genotypes again for each variant's row.
"""
