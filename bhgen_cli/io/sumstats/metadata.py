"""The metadata file that GWAS-SSF keeps beside its table."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bhgen_cli.errors import DataError
from bhgen_cli.io.sumstats.statistics import SumStats
from bhgen_cli.io.tables import read_lines
from bhgen_cli.ledger import Ledger


def with_metadata(stats: SumStats, table: Path, ledger: Ledger) -> SumStats:
    """Counts positions from 1, and adds the kind of trait and sample sizes that columns lack."""
    path = table.with_name(f"{table.name}-meta.yaml")
    if not path.is_file():
        return stats
    import yaml

    try:
        metadata = yaml.safe_load("\n".join(read_lines(path, ledger)))
        from_zero = metadata.get("coordinate_system") == "0-based"
        samples = metadata.get("samples") or [{}]
        n, n_cases = (
            sum(float(sample.get(key) or "nan") for sample in samples)
            for key in ("sample_size", "case_count")
        )
        has_cases = any(sample.get("case_control_study") is True for sample in samples)
    except yaml.YAMLError, AttributeError, TypeError, ValueError:
        raise DataError(
            f"{path} is not GWAS-SSF metadata. Download it again, or remove it."
        ) from None
    ledger.info(f"{path} is read too{': positions count from 0' * from_zero}.")
    position = stats.variants.position
    return replace(
        stats,
        variants=replace(stats.variants, position=position + (from_zero & (position > 0))),
        n=np.where(np.isnan(stats.n), n, stats.n),
        # A row with its own n has its own number of cases too.
        n_cases=np.where(np.isnan(stats.n) & np.isnan(stats.n_cases), n_cases, stats.n_cases),
        binary=has_cases or stats.binary,
    )
