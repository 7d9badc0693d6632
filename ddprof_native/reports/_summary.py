"""The plain summary that `ddprof-native run` ends with."""

import os
from collections import Counter

from .. import _files
from .._model import Frame, Sample
from . import _terminal
from ._terminal import table
from ._units import duration, share

_ROWS = 10

_Function = tuple[str, str, int]  # name, file, first line


class Summary:
    """A Collector of the hottest functions, and of the pools' time by origin task."""

    def __init__(self) -> None:
        self._cpu = 0
        self._failed = 0
        self._self_cpu: Counter[_Function] = Counter()
        self._total_cpu: Counter[_Function] = Counter()
        self._origin_cpu: Counter[str] = Counter()
        self._origin_wall: Counter[str] = Counter()

    def collect(self, sample: Sample) -> None:
        """Takes one sample."""
        cpu = sample.values.get("cpu-time", 0)
        origin = sample.labels.get("origin task name")
        if origin is not None and sample.labels.get("thread state") != "awaiting":
            self._origin_cpu[str(origin)] += cpu
            self._origin_wall[str(origin)] += sample.values.get("wall-time", 0)
        self._cpu += cpu
        if cpu and sample.frames:
            self._self_cpu[_function(sample.frames[-1])] += cpu
            for function in set(map(_function, sample.frames)):
                self._total_cpu[function] += cpu

    def collect_failed_sample(self) -> None:
        """Notes a sample whose stack could not be read."""
        self._failed += 1

    def export(self, path: str) -> None:
        """Writes the summary to a file."""
        _files.write_atomically(path, self.render().encode())

    def render(self) -> str:
        """The summary's text."""
        sections = [self._functions() if self._self_cpu else "No CPU time was sampled.\n"]
        if self._origin_cpu:
            sections.append(self._origins())
        if self._failed:
            sections.append(f"Unreadable samples, left out above: {self._failed}\n")
        return "\n".join(sections)

    def _functions(self) -> str:
        rows = [
            [duration(cpu), share(cpu, self._cpu), duration(self._total_cpu[key]), _describe(key)]
            for key, cpu in self._self_cpu.most_common(_ROWS)
        ]
        title = f"Hottest functions, of {duration(self._cpu)} of CPU"
        return table(title, ["self", "share", "total", "function"], rows)

    def _origins(self) -> str:
        ranked = [
            (cpu, self._origin_wall[origin], _terminal.name(origin))
            for origin, cpu in self._origin_cpu.most_common()
        ]
        if rest := ranked[_ROWS:]:
            cpus, walls, _ = zip(*rest, strict=True)
            ranked[_ROWS:] = [(sum(cpus), sum(walls), f"({len(rest)} more)")]
        pools = self._origin_cpu.total()
        rows = [[duration(cpu), share(cpu, pools), duration(wall), n] for cpu, wall, n in ranked]
        return table("Pool CPU by origin task", ["CPU", "share", "wall", "origin task"], rows)


def _function(frame: Frame) -> _Function:
    return frame.name, frame.file, frame.first_line


def _describe(function: _Function) -> str:
    name, file, line = function
    place = f"  ({_terminal.name(os.path.basename(file))}:{line})" if line else ""
    return _terminal.name(name) + place
