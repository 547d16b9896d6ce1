import numpy as np
import pytest

from bhgen_cli.models.ibri.prior import IbriOptions
from tests.ibri_power import KINDS, causal_statistics, null_statistics


@pytest.mark.parametrize(("prior", "case_share"), [("two-level", 0.05), ("paper", 0.5)])
def test_null_genes_rarely_have_large_bayes_factors(prior, case_share):
    log10_bf = null_statistics(500, 1, IbriOptions(prior=prior), case_share)[:, 0]
    assert np.mean(log10_bf > 1) <= 0.01
    assert np.mean(log10_bf > np.log10(3)) <= 0.05
    # Their expectation is exactly 1, and a sample mostly falls a little short of it.
    assert 0.4 < np.mean(np.minimum(10**log10_bf, 50)) < 1.2


def test_power_beats_a_burden_test_and_skat():
    threshold = np.quantile(null_statistics(1000, 2), 0.99, axis=0)
    found = np.concatenate([causal_statistics(kind, 60, 3) for kind in KINDS]) > threshold
    ours, burden, skat = found.mean(axis=0)
    assert ours > max(burden, skat)
