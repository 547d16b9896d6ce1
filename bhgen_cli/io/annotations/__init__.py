"""Variant annotations from tables, BED tracks and VCF fields, joined to the analysed variants."""

from bhgen_cli.io.annotations.read import AnnotationOptions, read_annotations

__all__ = ["AnnotationOptions", "read_annotations"]
