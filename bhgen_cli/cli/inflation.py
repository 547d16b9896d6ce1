"""Tells the user when ordinary tests are inflated, since Bayes factors then are too."""

import math

from bhgen_cli.arrays import Floats
from bhgen_cli.cli.run import Run
from bhgen_cli.models.evidence import inflation

_INFLATED = 1.1
# Among n independent null variants, the factor's standard deviation is this over √n.
_NOISE = 2.33


def report_inflation(run: Run, neg_log10_p: Floats, advice: str) -> float:
    """`advice` names the likely causes and the cure."""
    factor = run.diagnostics["genomic_inflation"] = inflation(neg_log10_p)
    message = f"The genomic inflation factor is {factor:.2f}."
    if not factor > _INFLATED:
        run.info(message)
    elif factor > 1 + 2 * _NOISE / math.sqrt(len(neg_log10_p)):
        run.warn(f"{message} {advice}")
    else:
        run.info(f"{message} {advice} With so few variants it may also be chance.")
    return factor
