"""What every validation module uses."""

from dataclasses import dataclass

from tests.helpers import SHARED, run_bhgen, table

__all__ = ["SHARED", "Check", "bhgen", "table"]

bhgen = run_bhgen


@dataclass(frozen=True)
class Check:
    """A measured value and the range in which it must lie. With no bound it is only reported."""

    name: str
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def passed(self):
        too_low = self.low is not None and not self.value >= self.low
        return not too_low and (self.high is None or self.value <= self.high)

    def row(self):
        bounds = [f"{s} {b:.3g}" for s, b in (("≥", self.low), ("≤", self.high)) if b is not None]
        verdict = ("ok" if self.passed else "**FAILED**") if bounds else ""
        return f"| {self.name} | {self.value:.3g} | {', '.join(bounds)} | {verdict} |"
