"""The settings of `make bench`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """What to measure, and for how long."""

    cases: list[str]
    python: list[str]
    only: list[str]
    workloads: list[str]
    rounds: int
    seconds: float
    warm_up: float
    paired_seconds: float
    window_ticks: int
    chart: Path
