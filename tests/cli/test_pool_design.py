import pytest

from tests.helpers import table

VARIANT = "--maf", 0.03, "--odds-ratio", 2


def test_the_search_keeps_to_the_budget_and_beats_individual_sequencing(bhgen, tmp_path):
    bhgen("simulate", "pool-design", "--out", "plan")
    bhgen("pool-design", "--config", "plan.toml", "--out", "plan")
    designs = table(tmp_path / "plan.designs.tsv")
    assert designs.power.is_monotonic_decreasing
    assert designs.cost.between(450_000, 452_915).all()
    assert designs.n_samples.max() <= 5000
    assert designs.iloc[0][["design", "n_pools", "pool_size"]].tolist() == ["pooled", 10, 500]
    assert designs.power[0] == pytest.approx(0.566, abs=0.005)
    assert designs.n_pools[designs.design == "individual"].tolist() == [200]
    assert table(tmp_path / "plan.power_grid.tsv").power.max() == pytest.approx(designs.power[0])

    bhgen("pool-design", "--config", "plan.toml", "--preset", "paper", "--out", "paper")
    assert table(tmp_path / "paper.designs.tsv").detection_prob.min() >= 0.9


def test_one_design_is_rated_and_simulated_without_costs(bhgen, tmp_path):
    design = "--n-pools", 7, "--pool-size", 300, "--depth", 400
    assert "7 pools of 300" in bhgen("pool-design", *VARIANT, *design).stdout
    bhgen("pool-design", *VARIANT, *design, "--simulate", 1500, "--out", "one")
    (row,) = table(tmp_path / "one.designs.tsv").itertuples()
    assert row.power_simulated == pytest.approx(row.power, abs=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            "--budget 900 --cost-pool 100 --cost-depth 1 --max-samples 500",
            "too small for any design",
        ),
        ("--budget 900 --cost-pool 100", "needs --cost-depth, --max-samples"),
        ("--n-pools 10", "needs --pool-size, --depth"),
    ],
)
def test_impossible_requests_say_why(bhgen, options, cause):
    assert cause in bhgen("pool-design", *VARIANT, *options.split(), status=2).stderr
