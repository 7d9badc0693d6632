"""Finds the coroutine that each task runs, so that the timeline can merge tasks by their code.

A task's stack holds its ancestors' coroutines above its own, and without `task_markers` nothing
says where they end. But its own coroutine is in all of its stacks. So the search starts at the
innermost frame that they share, and moves towards the root through calls known to stay within one
task. A call is known to if it lies below the shared frames of some task's stacks, or in a pool
job's copy of its submitter's stack.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable

from ..._data import keys
from .catalog import LabelSets, Stacks

_LOOP_ENTRIES = ("run_forever", "Runner.run")  # the second is uvloop's caller


def coroutines(stacks: Stacks, sets: LabelSets, samples: Iterable[tuple[int, int]]) -> list[int]:
    """Each task's function number plus 1, or 0 if unknown. A sample is (label set, stack)."""
    finder = _CoroutineFinder(stacks)
    own: dict[int, set[int]] = defaultdict(set)
    submitted: dict[int, int] = {}
    task_of, origin_of = sets.task_of, sets.origin_of
    submitter = functools.cache(finder.submitter)
    for label_set, stack in samples:
        if task := task_of[label_set]:
            own[task].add(stack)
        elif (origin := origin_of[label_set]) and (code := submitter(stack)):
            submitted[origin] = code
    shapes = {task: frozenset(seen) for task, seen in own.items()}
    shared = {shape: finder.shared_part(shape) for shape in set(shapes.values())}
    found = {shape: finder.climb(*part) for shape, part in shared.items() if part}
    return [
        submitted.get(task) or found.get(shapes.get(task, frozenset()), 0)
        for task in sets.tasks.values()
    ]


class _CoroutineFinder:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._places = places = list(stacks.places)
        self._path = functools.cache(lambda stack: stacks.path(places[stack]))
        self._calls: set[tuple[int, int]] = set()  # the caller's place, and the function called
        self._known_from: dict[int, int] = {}  # by stack, the depth from which its calls are known

        named = list(enumerate(stacks.functions))
        self._pools = {n for n, f in named if f.name in (keys.EXECUTOR, keys.PROCESS_POOL)}
        self._starts = {n for n, f in named if f.name.endswith((*_LOOP_ENTRIES, keys.TASK_FILE))}

    def submitter(self, stack: int) -> int:
        """The function, counted from 1, of the task that a job's stack was stitched to, or 0."""
        path = self._stacks.path(self._places[stack])
        # Any marker before the last follows the frames of the task's synchronous caller.
        steps = [-1, *(depth for depth, each in enumerate(path) if each in self._pools)]
        start, end = (steps[-2] + 1, steps[-1]) if len(steps) > 1 else (0, 0)
        self._calls.update(zip(self._places[stack][start:], path[start + 1 : end], strict=False))
        is_known = start < end and not self._stacks.functions[path[start]].marker
        return path[start] + 1 if is_known else 0

    def shared_part(self, seen: frozenset[int]) -> tuple[int, int] | None:
        """One of a task's stacks, and the depth of the innermost frame that is in them all."""
        whole = sorted(s for s in seen if not self._stacks.functions[self._path(s)[0]].marker)
        whole = list(filter(self._has_coroutine, whole)) or whole
        paths = [self._path(stack) for stack in whole]
        low, high = min(paths, default=()), max(paths, default=())  # the two that differ first
        length = next((depth for depth, each in enumerate(low) if each != high[depth]), len(low))
        if not length:
            return None
        if paths[0][length - 1] in self._starts:
            # The task was sampled both before and after another task came to await it.
            firsts = {
                path[length]: s for s, path in zip(whole, paths, strict=True) if path[length:]
            }
            alone = (s for first, s in firsts.items() if all(first in p[length:] for p in paths))
            return next(((stack, length) for stack in alone), None)
        for stack, path in zip(whole, paths, strict=True):
            if length < self._known_from.get(stack, len(path)):
                self._known_from[stack] = length
                self._calls.update(
                    zip(self._places[stack][length - 1 :], path[length:], strict=False)
                )
        return whole[0], length - 1

    def climb(self, stack: int, depth: int) -> int:
        """The function, counted from 1, of the task to which the frame at `depth` belongs."""
        places, path = self._places[stack], self._path(stack)
        for above in reversed(range(depth)):
            if self._stacks.functions[path[above]].name == keys.TASK_FILE:
                return path[above + 1] + 1
        while depth and path[depth - 1] not in self._starts:
            function = self._stacks.functions[path[depth]]
            # `sleep` says nothing about a task, so go on to the caller of a library's frame.
            is_specific = not function.library and not function.marker
            if is_specific and (places[depth - 1], path[depth]) not in self._calls:
                break
            depth -= 1
        return path[depth] + 1

    def _has_coroutine(self, stack: int) -> bool:
        """False if the task was current, but the sample caught the loop's own bookkeeping."""
        for number in reversed(self._path(stack)):
            if number in self._starts:
                break
            function = self._stacks.functions[number]
            if function.library != "asyncio" and not function.marker:
                return True
        return False
