import numpy as np
import pytest
from scipy.signal import lfilter

from bhgen_cli.errors import DataError
from bhgen_cli.io import checkpoint_file
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import Batch, Sampling, Schedule, run_chains
from bhgen_cli.mcmc.diagnostics import r_hat_and_ess


class Autoregression:
    """Stationary at N(centre, 1), with a known autocorrelation."""

    def __init__(self, rng, rho, centre=0.0, fails_after=np.inf):
        self.rng, self.rho, self.centre, self.left = rng, rho, centre, fails_after
        self.state = {"x": np.zeros(1)}

    def advance(self, sweeps, warming):
        self.left -= sweeps
        if self.left < 0:
            raise KeyboardInterrupt
        noise = np.sqrt(1 - self.rho**2) * self.rng.standard_normal(sweeps)
        x, _ = lfilter([1], [1, -self.rho], noise, zi=self.rho * self.state["x"])
        self.state["x"][0] = x[-1]
        return Batch(x[:, None] + self.centre, np.array([np.mean(x > 0)]))


def sample(sampling, rho=0.9, cap=200_000, error=0.01, **chain):
    return run_chains(
        lambda index, rng: Autoregression(rng, rho, **chain),
        ["x"],
        sampling,
        Schedule(cap=cap),
        precise=lambda samples: samples.errors.max() < error,
    )


def test_diagnostics_match_arviz():
    noise = np.random.default_rng(1).standard_normal((4, 1000, 3))
    draws = lfilter([1], [1, -0.8], noise, axis=1)
    draws[0, :, 1] += 1
    draws[0, :, 2] *= 3
    r_hat, ess = r_hat_and_ess(draws)
    # arviz.rhat(draws[:, :, k]) and arviz.ess(draws[:, :, k]), version 0.23.4
    np.testing.assert_allclose(r_hat, [1.0036, 1.0709, 1.1808], atol=1e-3)
    np.testing.assert_allclose(ess, [455.7, 45.2, 286.6], rtol=0.03)


def test_chains_stop_at_the_targets_with_honest_errors():
    runs = [sample(Sampling(seed)) for seed in range(40)]
    assert all(run.converged and run.ess[0] > 400 and run.r_hat[0] < 1.01 for run in runs)
    assert np.std([run.means[0] for run in runs]) < 0.0125


def test_threads_change_nothing():
    np.testing.assert_array_equal(sample(Sampling()).draws, sample(Sampling(threads=3)).draws)


def test_chains_in_different_modes_reach_the_cap_unconverged():
    def make_chain(index, rng):
        return Autoregression(rng, 0, centre=index)

    samples = run_chains(make_chain, ["x"], Sampling(), Schedule(cap=30_000))
    assert not samples.converged
    assert 30_000 <= samples.sweeps < 35_000
    assert samples.draws.shape[1] <= 8192


@pytest.mark.parametrize("iterations", [4, 100, 1000, 20_000])
def test_iterations_fix_the_length(iterations):
    assert sample(Sampling(iterations=iterations)).sweeps == iterations


@pytest.mark.parametrize("fails_after", [120, 900, 15_000])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, fails_after):
    monkeypatch.setattr(checkpoint_file, "_LONGEST_WAIT", 0)

    def sampling(resume, identity="run"):
        file = checkpoint_file.CheckpointFile(tmp_path / "saved", resume, identity, Ledger())
        return Sampling(checkpoint=file)

    whole = sample(Sampling(), error=0.005)
    with pytest.raises(KeyboardInterrupt):
        sample(sampling(False), error=0.005, fails_after=fails_after)
    # Too few sweeps are allowed for it to pass by starting again.
    resumed = sample(sampling(True), error=0.005, fails_after=whole.sweeps + 199 - fails_after // 2)
    np.testing.assert_array_equal(resumed.draws, whole.draws)
    np.testing.assert_array_equal(resumed.batches, whole.batches)
    with pytest.raises(DataError, match="other inputs or options"):
        sampling(True, identity="another run")
