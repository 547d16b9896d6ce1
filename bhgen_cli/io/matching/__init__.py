"""Joins two lists of variants by id or by place, whatever their order, strand and allele order."""

from bhgen_cli.io.matching.index import Match, Pairs, VariantIndex
from bhgen_cli.io.matching.keys import located
from bhgen_cli.io.matching.overlap import check_overlap

__all__ = ["Match", "Pairs", "VariantIndex", "check_overlap", "located"]
