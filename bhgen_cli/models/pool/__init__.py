"""Case-control association from pooled sequencing (Liang 2013, chapter 2).

Pool p has M_p chromosomes, status W_p, and V_p variant reads among X_p at a site:

    V_p ~ Binomial(X_p, θ_p),  θ_p = f_p (1 − ε) + (1 − f_p) ε
    f_p | Z_p ~ Beta(Z_p / c, (M_p − Z_p) / c)        (f_p = Z_p / M_p when c = 0)
    Z_p ~ Binomial(M_p, ρ_p),  logit ρ_p = β₀ + β₁ (W_p − W̄) + γ'x_p

Each site has its own ε, β and γ. The dispersion c and the priors of ε and β₀ are shared by all
sites and learned from them. Arrays of reads are [sites, pools].
"""
