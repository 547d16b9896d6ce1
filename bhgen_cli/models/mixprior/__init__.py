"""One variant at a time under a mixture prior from earlier studies (Fridley et al. 2010).

    binary:        logit P(yᵢ = 1) = Zᵢ a + β gᵢ
    quantitative:  yᵢ ~ N(Zᵢ a + s β gᵢ, σ²), with s the residual sd under Z alone
    summary:       β̂ ~ N(β, se²)

    β ~ q₁ p₁ + q₂ p₂ + q₃ p₃ (protective, null, risk),   q ~ Dirichlet(T w)

a and log σ have flat priors. `likelihood` integrates them out and leaves a curve in β for each
variant. `components` holds the pₖ, `weights` gives each variant's w, and `posterior` combines
the three.
"""
