"""Sums a sample type by stack. A path is a stack with each frame replaced by a number."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import compress

from .._data.model import Frame, Stack
from .._data.table import Table, intern, map_frames
from ._frames import NO_FRAME

Path = tuple[int, ...]


class Numbering:
    """Gives frames the same number if `simplify` makes them equal. `frames` has the results."""

    def __init__(self, simplify: Callable[[Frame], Frame]) -> None:
        self.frames: list[Frame] = []
        self._simplify = simplify
        self._numbers: dict[Frame, int] = {}

    def paths(self, stacks: Sequence[Stack]) -> Iterator[Path]:
        """Each stack as a path. An empty stack becomes a path of NO_FRAME."""
        return (path or (self._number(NO_FRAME),) for path in map_frames(stacks, self._number))

    def sums(self, table: Table, sample_type: str) -> dict[Path, int]:
        """The sum for each distinct path, leaving out stacks whose value is 0."""
        values = table.by_stack(sample_type)
        paths = self.paths(list(compress(table.stacks, values)))
        sums: dict[Path, int] = defaultdict(int)
        for path, value in zip(paths, filter(None, values), strict=True):
            sums[path] += value
        return dict(sums)

    def self_values(self, sums: dict[Path, int]) -> list[int]:
        """For each of `frames`, the value of the paths that end in it."""
        own = [0] * len(self.frames)
        for path, value in sums.items():
            own[path[-1]] += value
        return own

    def totals(self, sums: dict[Path, int], among: Set[int]) -> list[int]:
        """For each frame in `among`, the value of the paths that contain it, counted once each."""
        total, wanted = [0] * len(self.frames), frozenset(among)
        for path, value in sums.items():
            for number in wanted.intersection(path):
                total[number] += value
        return total

    def _number(self, frame: Frame) -> int:
        simple = self._simplify(frame)
        return intern(self.frames, simple, self._numbers, simple)
