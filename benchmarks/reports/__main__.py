"""The time and peak memory of each report, at two sizes, beside `go tool pprof`."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import tables

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parents[1] / "build/reports"
OURS = [sys.executable, "-m", "ddprof_native"]


class Cost(NamedTuple):
    """Of one whole process."""

    seconds: float
    cpu_seconds: float
    mebibytes: float


def profile_of(samples: int, seed: int) -> str:
    """Made by a child, as a child's peak memory starts at its parent's."""
    path, maker = FOLDER / f"{samples}-{seed}.pprof", HERE / "big_profile.py"
    if not path.exists() or path.stat().st_mtime < maker.stat().st_mtime:
        print(f"Making {path.name}", file=sys.stderr)
        subprocess.run([sys.executable, maker, str(samples), path, str(seed)], check=True)
    return str(path)


def commands(samples: int) -> dict[str, list[str]]:
    """By the name of their row."""
    first, second = profile_of(samples, 1), profile_of(samples, 2)
    found = {
        name: [*OURS, "report", first, "--format", name]
        for name in ("text", "html", "speedscope", "collapsed", "pprof")
    }
    for name in ("text", "html"):
        found[f"diff, {name}"] = [*OURS, "diff", first, second, "--format", name]
    if go := shutil.which("go"):
        found["`go tool pprof -top`"] = [go, "tool", "pprof", "-top", "-symbolize=none", first]
    return found


def measure(command: list[str]) -> Cost:
    """Runs it with its output in a file."""
    with open(FOLDER / "output", "wb") as output:
        start = time.perf_counter()
        actions = [(os.POSIX_SPAWN_DUP2, output.fileno(), 1)]
        child = os.posix_spawn(command[0], command, os.environ, file_actions=actions)
        _, status, usage = os.wait4(child, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    """Prints one table."""
    parser = argparse.ArgumentParser(prog="make bench-reports", description=__doc__)
    parser.add_argument("--samples", type=int, default=100_000, help="and ten times as many")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", metavar="WORD", help="rows that hold it")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    machine = tables.machine()
    sizes = options.samples, 10 * options.samples
    by_size = [commands(size) for size in sizes]

    rows = []
    for name in by_size[0]:
        if options.only and not any(word in name for word in options.only):
            continue
        runs = [[measure(each[name]) for _ in range(options.repeats)] for each in by_size]
        small, large = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in runs)
        row = [name]
        for before, after in zip(small, large, strict=True):
            row += [f"{tables.number(before)}, {tables.number(after)}", f"{after / before:.1f}"]
        rows.append(row)
    (FOLDER / "output").unlink(missing_ok=True)
    tables.show(
        f"Reports of {sizes[0]:,} and of {sizes[1]:,} samples",
        ["Report", "Seconds", "Ratio", "CPU seconds", "Ratio", "Peak MiB", "Ratio"],
        rows,
        f"Medians of {options.repeats}. Python {sys.version.split()[0]}; {machine}",
    )


if __name__ == "__main__":
    main()
