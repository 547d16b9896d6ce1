"""Clumps and blocks."""

import numpy as np
import pytest
from scipy.stats import kstest, norm

from bhgen_cli.genotypes import GenotypeBlock, made_up_variants
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.quantile_rank.regions import LinkedIf, Regions, by_blocks, by_ld
from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.reference import quantile_rank as reference


@pytest.mark.parametrize(("r2", "missing"), [(0.11, 0), (0.47, 0), (0.31, 0.01), (0.77, 0.2)])
def test_clumps_match_a_search_for_haplotype_frequencies(r2, missing):
    rng = np.random.default_rng(1)
    genotypes = draw_genotypes(rng, 70, rng.uniform(0.05, 0.5, 120), 0.97, missing)
    genotypes[::3] = np.where(genotypes[::3] < 0, -1, 2 - genotypes[::3])
    variants, statistic = made_up_variants(120, chromosomes=2), rng.random(120).round(1)
    shuffle = rng.permutation(120)
    panel = GenotypeBlock.from_counts(genotypes, variants).take(shuffle)
    regions = by_ld(statistic, panel, shuffle, LinkedIf(r2, 8000), threads=2)
    position = variants.position + 10**6 * (np.arange(120) >= 60)
    expected = reference.clump(genotypes, position, statistic, r2, 8000)
    assert 10 < len(regions.leads) < 110
    np.testing.assert_array_equal(regions.leads[regions.region], expected)


def test_a_block_is_led_by_its_smallest_p_and_other_variants_stand_alone():
    strength = np.array([1, 5, 5, 9, 2, 3.0])
    regions = by_blocks(strength, np.array([0, 1, 2, 2, 4, 5]), np.array([0, 0, 0, 7, 7, 7]))
    assert regions.leads[regions.region].tolist() == [1, 1, 1, 3, 5, 5]
    values = np.array([[1, 1], [0, 2], [0, 6], [0, 7], [1, 0], [1, 1]])
    reduced = regions.annotation_values(Annotations.of(["track", "score"], values))
    assert reduced.tolist() == [[1, 3], [0, 7], [1, 0.5]]


def test_the_corrected_statistic_is_half_normal_for_independent_members():
    rng = np.random.default_rng(2)
    block = np.repeat(np.arange(4000), rng.geometric(0.1, 4000))
    statistic = np.abs(rng.standard_normal(len(block)))
    regions = by_blocks(statistic, np.arange(len(block)), block)
    assert kstest(regions.corrected(statistic[regions.leads]), "halfnorm").pvalue > 0.01


def test_the_correction_is_bonferronis_far_in_the_tail():
    regions = Regions.of_leads(np.repeat([0, 100], 100))
    corrected = regions.corrected(np.array([0.0, 200.0]))
    assert corrected[0] == 0
    assert norm.logsf(corrected[1]) - norm.logsf(200) == pytest.approx(np.log(100), abs=1e-4)
