"""Pooled sequencing: the manifest, and read counts from alignments, VCF, sync files and tables."""
