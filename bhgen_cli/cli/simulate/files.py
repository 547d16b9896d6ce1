"""The files that every simulation writes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bhgen_cli.cli.run import Run
from bhgen_cli.io.config import format_config
from bhgen_cli.io.genotypes import write
from bhgen_cli.options import option
from bhgen_cli.variants import Variants

Format = Literal["vcf.gz", "vcf", "bcf", "bed", "pgen"]


@dataclass(frozen=True)
class FormatOptions:
    """Simulated files"""

    format: Format = option("vcf.gz", "Format of the genotypes.")


def write_genotypes(
    run: Run, format: Format, ids: Sequence[str], variants: Variants, blocks: Iterable[write.Counts]
) -> dict[str, Path]:
    """Returns the option that reads them."""
    run.stop_if_dry(f"Would simulate {len(variants):,} variants in {len(ids):,} people.")
    prefix = Path(str(run.options.out))
    if format == "bed":
        write.write_bed(run.path("bed"), run.path("bim"), run.path("fam"), ids, variants, blocks)
        return {"bfile": prefix}
    if format == "pgen":
        write.write_pgen(
            run.path("pgen"), run.path("pvar"), run.path("psam"), ids, variants, blocks
        )
        return {"pfile": prefix}
    index = run.path("vcf.gz.tbi") if format == "vcf.gz" else None
    if format == "bcf":
        write.write_bcf(run.path("bcf"), run.path("bcf.csi"), ids, variants, blocks)
    else:
        write.write_vcf(run.path(format), index, ids, variants, blocks)
    return {"vcf": run.final_path(format)}


def write_config(run: Run, options: Mapping[str, object]) -> None:
    """PREFIX.toml, which runs the analysis of the simulated study."""
    analysis, config = run.command.removeprefix("simulate "), run.final_path("toml")
    run.stop_if_dry(f"Would write {config}.")
    values = {**options, "out": run.final_path("result")}
    run.path("toml").write_text(format_config(values, config.parent), encoding="utf-8")
    run.conclude(f"Analyse it with: bhgen {analysis} --config {config}")
