"""bhgen hlasso"""

from bisect import bisect
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Columns
from bhgen_cli.cli.run import Run
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.annotations import AnnotationOptions, read_annotations
from bhgen_cli.io.genotypes import GenotypeOptions, GenotypeSource
from bhgen_cli.io.study import load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.mcmc.chains import EngineOptions
from bhgen_cli.models.evidence import LOG10_POSITIVE, BayesFactors, Parameter
from bhgen_cli.models.hlasso.fit import Fit, Settings, fit, memory_needed
from bhgen_cli.options import option
from bhgen_cli.resources import available_memory, require_memory
from bhgen_cli.variants import Variants


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    ebic_gamma: float = option(
        0.5, "How sparse `selected` is: the extended BIC's gamma. 0 is the usual BIC.", at_least=0
    )
    large_effects: bool = option(
        True, "Give a few large effects a wider prior, when the data show them.", paper=False
    )


def command(
    run: Run,
    genotypes: GenotypeOptions,
    traits: TraitOptions,
    annotation: AnnotationOptions,
    options: ModelOptions,
    engine: EngineOptions,
) -> None:
    """Fits all variants in one model, and learns from annotations how hard to shrink each.

    Example: bhgen simulate hlasso --out sim && bhgen hlasso --config sim.toml
    """
    sampled = engine.engine == "mcmc"
    with run.stage("read"):
        study = load_study(genotypes, traits, run)
        block = _read_what_fits(study.genotypes, engine.chains * sampled, run.threads)
        variants = block.variants
        annotations = read_annotations(annotation, variants, run, genotypes.vcf)
        n, p, k = len(study.trait), len(variants), len(annotations.names)
        _require_room(block, p, k, engine.chains * sampled, run.threads)
        run.count("variants", p)
        run.stop_if_dry(f"Would fit {p:,} variants with {k} annotations in {n:,} samples.")
    with run.stage("fit"):
        settings = Settings(
            options.ebic_gamma, options.large_effects, sampled, run.sampling(engine)
        )
        design = study.design_for(variants)
        result = fit(block, design, study.trait, study.binary, annotations, settings)
    _write(run, variants, variants.columns(block.frequency, block.n_called), result)
    _conclude(run, variants, result, result.parameters[1 : 1 + k])


def _require_room(block: GenotypeBlock, p: int, k: int, chains: int, threads: int) -> None:
    """For p variants that are held as `block`'s are."""

    def needed(variants: int) -> float:
        return memory_needed(block.n_samples, variants, k, block.has_dosages, chains, threads)

    if needed(p) > (room := available_memory()):
        most = bisect(range(1, p), float(room), key=needed)
        require_memory(
            needed(p),
            f"A joint fit of {block.n_samples:,} samples and {p:,} or more variants",
            f"About {most:,} variants would fit. Choose with --extract, --region or --min-maf.",
        )


def _read_what_fits(source: GenotypeSource, chains: int, threads: int) -> GenotypeBlock:
    """Stops reading as soon as the fit is known to be too large."""
    blocks, p = [], 0
    for block in source.map(lambda block: block, threads):
        blocks.append(block)
        p += len(block)
        _require_room(block, p, 0, chains, threads)
    return GenotypeBlock.concat(blocks).packed_if_whole()


def _write(run: Run, variants: Variants, leading: Columns, result: Fit) -> None:
    effects = result.effects
    columns = {
        "penalty": result.penalties,
        "post_mean": effects.mean,
        "post_sd": effects.sd,
        "ci_lower": effects.lower,
        "ci_upper": effects.upper,
        "log10_bf": effects.log10_bf,
        "map_beta": result.mode.effects,
        "selected": (result.mode.effects != 0).astype(np.int64),
        "pp_large": result.large_share,
    }
    run.write_table("variants", {**leading, **columns})
    run.write_bayes_factors([BayesFactors("variant", variants.id, effects.log10_bf)])
    run.write_parameters(result.parameters)
    run.diagnostics |= {
        "ep_converged": result.converged,
        "ep_iterations": result.iterations,
        "ep_exact_passes": result.exact_passes,
        "large_effects": bool(result.large_share.any()),
        "map_penalty_multiplier": result.mode.scale,
        "ebic": result.mode.ebic,
    }
    if result.samples:
        run.record_chains(result.samples)
    else:
        run.diagnostics["converged"] = result.converged
        run.unconverged = not result.converged
        if run.unconverged:
            run.warn("Expectation propagation did not converge. Use --engine mcmc on these data.")


def _conclude(run: Run, variants: Variants, result: Fit, annotations: list[Parameter]) -> None:
    effects = result.effects
    summary = (
        f"{result.mode.size:,} of {len(variants):,} variants are selected, "
        f"and {np.sum(effects.log10_bf >= LOG10_POSITIVE):,} have a Bayes factor of 3 or more."
    )
    clear = [f"{a.name} ({a.mean:+.3g})" for a in annotations if a.lower * a.upper > 0]
    if annotations:
        summary += f" Annotations whose 95% interval excludes 0: {', '.join(clear) or 'none'}."
    shown = {
        "variant_id": variants.id,
        "post_mean": effects.mean,
        "post_sd": effects.sd,
        "log10_bf": effects.log10_bf,
        "map_beta": result.mode.effects,
    }
    run.conclude(summary, shown, by=effects.log10_bf)
