"""Small studies for `brsvd`, analysed without files, for its tests and its validation."""

import gzip
from dataclasses import dataclass, fields, replace
from itertools import compress
from types import SimpleNamespace

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.genotypes import GenotypeBlock, made_up_variants
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.brsvd.analysis import Analysis, VariantResults
from bhgen_cli.models.brsvd.genome import Genome
from bhgen_cli.models.brsvd.iterative import Workers
from bhgen_cli.models.brsvd.kinship import Trait
from bhgen_cli.models.brsvd.options import BrsvdOptions
from bhgen_cli.models.special import normal_cdf
from bhgen_cli.simulate.brsvd import SimulatedStudy, StudyOptions
from tests.reference.brsvd import centred


@dataclass(frozen=True)
class Study:
    """`counts[k, n]`, and the covariates `z[n, q]` with the intercept first."""

    counts: np.ndarray
    z: np.ndarray
    y: np.ndarray
    chromosomes: int = 3

    @property
    def x(self):
        return centred(self.counts)

    def with_trait(self, y):
        return replace(self, y=np.asarray(y, float))

    def block(self):
        variants = made_up_variants(len(self.counts), self.chromosomes)
        return GenotypeBlock.from_counts(self.counts, variants)


def simulate(seed, **settings):
    study = SimulatedStudy(StudyOptions(**settings), np.random.default_rng(seed))
    counts = np.concatenate(list(study.genotypes()))
    highest = counts.max(axis=1)
    counts = counts[np.where(counts < 0, 2, counts).min(axis=1) < highest]
    z = np.column_stack([np.ones(counts.shape[1]), *study.covariates])
    return Study(counts, z, study.trait())


def analyse(study, sampling=None, block=None, threads=1, **settings):
    """The columns of `VariantResults`, with `p_value` and the parts of the `Analysis`."""
    options, block = BrsvdOptions(**settings), block or study.block()
    genome = Genome(lambda: [block], options, Workers(threads, 1, Ledger()))
    trait = Trait.of(study.y, len(np.unique(study.y)) == 2, study.z)
    analysis = Analysis(genome, trait, options, seed=1)
    if sampling:
        analysis.sample(sampling)
    parts = list(analysis.variants())
    names = [field.name for field in fields(VariantResults) if field.type == Floats]
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return SimpleNamespace(
        **columns,
        p_value=2 * normal_cdf(-np.abs(columns["z"])),
        fit=analysis.fit,
        heritability=analysis.heritability,
        parameters={parameter.name: parameter for parameter in analysis.parameters()},
        sampled=analysis.sampled,
    )


def relative_error(values, truth):
    return float(np.sqrt(np.mean((values - truth) ** 2) / np.mean(truth**2)))


def unpack_mice(shared, folder):
    """The PLINK prefix of the 1,410 mice that have the CD8 trait. GEMMA must be given no others."""
    source, prefix = shared / "data/mouse-hs1940/mouse_hs1940", folder / "mice"
    rows = source.with_suffix(".fam").read_text().splitlines()
    measured = np.array([row.split()[5] != "NA" for row in rows])
    raw = gzip.decompress(source.with_suffix(".bed.gz").read_bytes())
    packed = np.frombuffer(raw, np.uint8, offset=3).reshape(-1, len(rows) // 4)
    bits = np.unpackbits(packed, axis=1, bitorder="little")[:, np.repeat(measured, 2)]
    kept = np.packbits(bits, axis=1, bitorder="little")
    prefix.with_suffix(".bed").write_bytes(raw[:3] + kept.tobytes())
    prefix.with_suffix(".bim").write_bytes(source.with_suffix(".bim").read_bytes())
    prefix.with_suffix(".fam").write_text("".join(f"{row}\n" for row in compress(rows, measured)))
    return prefix
