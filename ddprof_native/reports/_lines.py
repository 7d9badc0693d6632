"""Groups the time of requests' samples into parts, by kind and by the line to blame."""

import functools
import heapq
from collections import defaultdict
from dataclasses import dataclass, replace

from .._data import keys
from .._data.model import Frame, Stack
from .._data.table import intern
from ._accounts import Shares
from ._blame import blame
from ._loop_steps import Holder
from ._sweep import CPU, UNKNOWN, WAIT

_MAX_PARTS = 100  # smaller ones are summed by kind, with no line

_Place = tuple[Frame | None, Frame | None]  # a line, and the call beneath it
_Key = tuple[str, int, bool, str]  # a kind, a place's number, whether it blocks a loop, and a lock


@dataclass(frozen=True, slots=True)
class Part:
    """Some of a mean request's time. One line has a part for each thing that it waits in."""

    kind: str
    line: Frame | None  # the application's or, failing that, a library's function
    ns: int
    call: Frame | None = None  # the library function that waits, or `<GC>`
    blocks_loop: bool = False  # a blocking call on the thread of an event loop
    behind: tuple[tuple[Holder, int], ...] = ()  # how much lay in others' long steps, most first
    lock: str = ""  # the name of the one that a WAIT is for


class Lines:
    """Places are numbered, as hashing a Frame is slow."""

    def __init__(self, stacks: list[Stack]) -> None:
        self._stacks = stacks
        self._places: list[_Place] = [(None, None)]
        self._numbers: dict[_Place, int] = {(None, None): 0}
        self._places_of = functools.cache(self._number_places)

    def parts(self, shares: Shares, factor: float, length: int, *, is_whole: bool) -> list[Part]:
        """Scales the shares by `factor`. Unless they are whole, what is left is UNKNOWN."""
        sums: dict[_Key, float] = defaultdict(float)
        held: dict[_Key, dict[Holder, float]] = defaultdict(lambda: defaultdict(float))
        for (source, (kind, blocks_loop, holder)), ns in shares.items():
            for_wait, for_cpu, for_others = self._places_of(source.stack)
            place = for_wait if kind == WAIT else for_cpu if kind == CPU else for_others
            key = kind, place, blocks_loop, source.lock if kind == WAIT else ""
            sums[key] += ns * factor
            if holder:
                held[key][holder] += ns * factor
        for key in sums.keys() - heapq.nlargest(_MAX_PARTS, sums, key=sums.__getitem__):
            ns = sums.pop(key)
            sums[key[0], 0, False, ""] += ns

        parts = []
        for key, ns in sorted(sums.items(), key=lambda item: -item[1]):
            kind, place, blocks_loop, lock = key
            line, call = self._places[place]
            holders = sorted(held[key].items(), key=lambda item: -item[1])
            behind = tuple((holder, round(its_ns)) for holder, its_ns in holders)
            if int(ns) > 0:
                parts.append(Part(kind, line, int(ns), call, blocks_loop, behind, lock))
        rest = length - sum(part.ns for part in parts)
        if parts and (is_whole or rest < 0):  # it is only what was rounded off
            parts[0] = replace(parts[0], ns=parts[0].ns + rest)
        elif rest:
            parts.append(Part(UNKNOWN, None, rest))
        return sorted(parts, key=lambda part: -part.ns)

    def _number_places(self, stack: int) -> tuple[int, int, int]:
        """For a wait, for CPU and for the other kinds. Only the collector divides a line's CPU."""
        place = line, call = blame(self._stacks[stack])
        alone = intern(self._places, (line, None), self._numbers, (line, None))
        with_call = intern(self._places, place, self._numbers, place) if call else alone
        is_gc = call is not None and call.name == keys.GC
        return (alone, with_call, alone) if is_gc else (with_call, alone, alone)
