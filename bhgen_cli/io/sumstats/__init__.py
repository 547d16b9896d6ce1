"""Association results in any of the usual dialects."""

from bhgen_cli.io.sumstats.read import read_sumstats
from bhgen_cli.io.sumstats.statistics import SumStats

__all__ = ["SumStats", "read_sumstats"]
