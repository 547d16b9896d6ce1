"""`bhgen simulate quantile-rank`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes.write import Counts
from bhgen_cli.models.special import neg_log10_p_from_z
from bhgen_cli.options import option
from bhgen_cli.parallel import seeded
from bhgen_cli.resources import require_memory
from bhgen_cli.simulate.genotypes import draw_frequencies, draw_genotypes, sample_ids
from bhgen_cli.simulate.quantile_rank import Scenario, draw_signals, draw_z_with_ld

_STUDY_SIZE = 50_000
_LD_BLOCK = 500
_CHROMOSOMES = 22


@dataclass(frozen=True)
class PanelOptions:
    """LD"""

    samples: int = option(
        0, "People in an LD panel, whose LD the statistics share. 0: neither.", at_least=0
    )
    ld: float = option(0.95, "Correlation of neighbours in that panel.", at_least=0, below=1)


def command(run: Run, scenario: Scenario, panel: PanelOptions, files: FormatOptions) -> None:
    """Summary statistics, and annotations that tend to mark the causal variants.

    Example: bhgen simulate quantile-rank --out sim
    """
    n = scenario.variants
    require_memory(n * (200 + 8 * scenario.annotations), "The simulation", "Lower --variants.")
    run.stop_if_dry(f"Would simulate {n:,} variants.")
    rng = seeded(run.seed, "quantile-rank")
    variants, signals = made_up_variants(n, _CHROMOSOMES), draw_signals(rng, scenario)
    frequency = draw_frequencies(rng, n, 0.01, 0.5)
    z = signals.effect + rng.standard_normal(n)

    def blocks_with_ld() -> Iterator[Counts]:
        """Replaces z, block by block."""
        for start in range(0, n, _LD_BLOCK):
            rows = slice(start, start + _LD_BLOCK)
            genotypes = draw_genotypes(rng, panel.samples, frequency[rows], panel.ld)
            z[rows] = draw_z_with_ld(rng, genotypes, signals.effect[rows])
            yield genotypes

    config: dict[str, object] = {}
    if panel.samples:
        ids = sample_ids(panel.samples)
        config |= write_genotypes(run, files.format, ids, variants, blocks_with_ld())
        config["clump-r2"] = 0.2
    error = 1 / np.sqrt(2 * _STUDY_SIZE * frequency * (1 - frequency))
    results = variants.columns(frequency, np.full(n, _STUDY_SIZE))
    results |= {"beta": z * error, "standard_error": error}
    results["neg_log_10_p_value"] = neg_log10_p_from_z(z)
    annotations = {
        f"score{a + 1}" if a < scenario.continuous else f"track{a + 1}": (
            column if a < scenario.continuous else column.astype(np.int8)
        )
        for a, column in enumerate(signals.annotations.T)
    }
    named = {"variant_id": variants.id}
    config["sumstats"] = run.write_table("sumstats", results)
    config["annot"] = run.write_table("annot", named | annotations)
    truth = {"causal": signals.causal.astype(np.int8), "mean_z": signals.effect}
    run.write_table("truth", named | truth)
    write_config(run, config)
