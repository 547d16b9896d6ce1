"""SNPs within genes within pathways, for a matched case-control study (Duan 2013).

    people:    conditional logistic, with predictor  offset + X a + Σ_g effect_g Σ_s W_gs S_gs
    SNPs:      P(W_gs = +1) = P(W_gs = −1) = φ (N̄ + c) / (N_g + c), and otherwise W_gs = 0
    genes:     effect_g = exp(β_g) in model 1, max(0, β_g) in model 2
    pathways:  β = π₀ + Z π + b + e,   b ~ N(0, τ² A),   e ~ N(0, σ² I)

S[variants, people] counts minor alleles. N_g is a gene's number of SNPs, N̄ their mean and c their
minimum. Z[genes, terms] holds the memberships whose effects are estimated, and A is the correlation
of the genes' memberships of all pathways. A *slot* is one SNP in one gene. It is associated when
its W and its gene's effect are both non-zero, and a set of slots is null when none is associated.
"""
