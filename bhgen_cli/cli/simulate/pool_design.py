"""bhgen simulate pool-design."""

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import write_config

# The example of Liang (2013), chapter 2.
_EXAMPLE = {
    "budget": 452_915,
    "cost-fixed": 18_915,
    "cost-pool": 970,
    "cost-depth": 300,
    "max-samples": 5000,
    "maf": 0.03,
    "odds-ratio": 2,
    "error-rate": 0.01,
    "one-sided": True,
}


def command(run: Run) -> None:
    """Write a config with a budget, costs and a variant to plan for.

    Example: bhgen simulate pool-design --out plan
    """
    write_config(run, _EXAMPLE)
