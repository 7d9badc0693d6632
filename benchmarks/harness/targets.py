"""What the project promises, beside what was measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.harness import tables


@dataclass(frozen=True)
class Target:
    """A measured value, and the bounds that it should keep to."""

    what: str
    interpreter: str
    value: float
    unit: str
    low: float = -math.inf
    high: float = math.inf
    interval: tuple[float, float] | None = None  # of 95% confidence

    @property
    def met(self) -> bool:
        """False too for a value that is not a number."""
        return self._holds(self.value)

    def row(self) -> list[str]:
        """The cells of its line in a table."""
        if self.low == -math.inf:
            bounds = f"at most {self.high:.3g}"
        elif self.high == math.inf:
            bounds = f"at least {self.low:g}"
        else:
            bounds = f"{self.low:.3g} to {self.high:.3g}"
        verdict = "met" if self.met else "**missed**"
        if self.interval and any(self._holds(end) != self.met for end in self.interval):
            verdict += ", within the noise"
        measured = tables.number(self.value) + self.unit
        return [self.what, self.interpreter, bounds + self.unit, measured, verdict]

    def _holds(self, value: float) -> bool:
        return self.low <= value <= self.high


def show(title: str, targets: Sequence[Target]) -> None:
    """Prints them as a table."""
    header = ["Measure", "Python", "Target", "Measured", "Verdict"]
    tables.show(title, header, [target.row() for target in targets])
