"""Joins genotypes, genes, annotations and pathways for the risk index."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Ints
from bhgen_cli.io.annotations import AnnotationOptions, read_annotations
from bhgen_cli.io.genes import GeneMap, GeneOptions, Membership, read_genes
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.ibri.genotypes import ONE_GENE, Genotypes, read_genotypes, require_variants
from bhgen_cli.io.pathways import PathwayOptions, read_pathways
from bhgen_cli.io.study import Study
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.ibri.data import Data, Features
from bhgen_cli.models.ibri.trait import Trait


@dataclass(frozen=True)
class Sources:
    genotypes: GenotypeOptions
    genes: GeneOptions
    pathways: PathwayOptions
    annotations: AnnotationOptions

    def gene_map(self, ledger: Ledger) -> GeneMap | None:
        return read_genes(self.genes, ledger, self.genotypes.vcf) if self.genes.genes else None


@dataclass(frozen=True)
class Inputs:
    """`data.column` indexes `genotypes`; `order` is each row's place in the whole input."""

    genotypes: Genotypes
    data: Data
    order: Ints

    def genes_on_x(self) -> Bools:
        on_x = self.genotypes.variants.on_x()[self.data.column]
        return np.bincount(self.data.gene, on_x, len(self.data.genes)) > 0


def read_inputs(
    sources: Sources, study: Study, trait: Trait, threads: int, ledger: Ledger
) -> Inputs:
    gene_map = sources.gene_map(ledger)
    genotypes = read_genotypes(study.genotypes, trait, gene_map, threads)
    require_variants(genotypes)
    variants, n = genotypes.variants, len(genotypes.variants)
    if gene_map is None:
        membership = Membership([ONE_GENE], np.zeros(n, np.int64), np.arange(n))
    else:
        membership = gene_map.assign(variants, ledger)
    used = np.unique(membership.variant)
    annotations = read_annotations(
        sources.annotations, variants.take(used), ledger, sources.genotypes.vcf
    )
    values = np.zeros((n, len(annotations.names)))
    values[used], scales = annotations.standardised()
    sets = read_pathways(sources.pathways, membership.genes, ledger)
    features = Features(
        tuple(annotations.names), values, scales, annotations.binary, tuple(sets.names), sets.member
    )
    data = Data.of(
        trait, genotypes.runs, membership.genes, membership.gene, membership.variant, features
    )
    return Inputs(genotypes, data, data.column)
