"""Markdown tables, and the figures in their cells."""

import math
import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> None:
    """Prints a table under a heading, or nothing if it has no rows."""
    lines = [header, *rows]
    if len(lines) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"### {title}\n")
    for line in lines:
        print(f"| {' | '.join(map(str.ljust, line, widths))} |")
    print(f"\n{note}\n" if note else "", flush=True)


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def spread(values: Sequence[float]) -> str:
    """The median, and the range in brackets."""
    median = number(statistics.median(values))
    return f"{median} ({number(min(values))} to {number(max(values))})" if values[1:] else median


def machine() -> str:
    """The hardware that the figures belong to, and how busy it is."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"Linux {platform.release()}, load average {os.getloadavg()[0]:.2f} at the start."
    )
