"""A profile reduced to self time by function, and how much of it is on the wrong one."""

import math
import os
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypedDict

_DRAWS = 20
_DISAGREEMENT = 4  # points; several standard errors, at a few thousand samples


class SelfTime(TypedDict):
    """What one run of one profiler found."""

    functions: dict[str, float]  # in any unit; a reference's are counts of samples
    samples: int


class Error(NamedTuple):
    """How far a profile is from a reference, in percentages of the time."""

    excess: float  # the distance from the reference, less the noise
    noise: float  # the distance that the reference itself shows with as many samples
    doubtful: bool  # the reference's runs differ by far more than sampling explains


def tally(leaves: Iterable[tuple[str, str, float]], samples: int) -> SelfTime:
    """Sums leaves, each a name, a file and an amount.

    py-spy has no qualified names, so methods of one name in one file count as one function.
    """
    functions: dict[str, float] = defaultdict(float)
    for name, file, amount in leaves:
        functions[f"{name.rpartition('.')[2]} ({os.path.basename(file)})"] += amount
    return SelfTime(functions=dict(functions), samples=samples)


def distance(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    """The percentage of one's time that must move for its shares to be the other's."""
    first, second = sum(one.values()), sum(other.values())
    return 50 * sum(abs(one.get(f, 0) / first - other.get(f, 0) / second) for f in {*one, *other})


def _drawn(counts: Mapping[str, float], samples: int, chance: random.Random) -> Counter[str]:
    return Counter(chance.sample(list(counts), samples, counts=[int(n) for n in counts.values()]))


def _noise(samples: int, one: SelfTime, other: SelfTime, chance: random.Random) -> float:
    drawn = min(samples, one["samples"])
    found = distance(_drawn(one["functions"], drawn, chance), other["functions"])
    # No more can be drawn than the run has. Beyond that, noise falls as a standard error does.
    rest = 1 / other["samples"]
    return found * math.sqrt((1 / samples + rest) / (1 / drawn + rest))


def _disagree(first: SelfTime, second: SelfTime) -> bool:
    """Whether they are much further apart than when their samples are dealt out afresh."""
    chance = random.Random(0)
    both = Counter(first["functions"]) + Counter(second["functions"])
    hands = (_drawn(both, first["samples"], chance) for _ in range(_DRAWS))
    by_chance = statistics.fmean(distance(hand, both - hand) for hand in hands)
    return distance(first["functions"], second["functions"]) > by_chance + _DISAGREEMENT


def error(found: SelfTime, first: SelfTime, second: SelfTime) -> Error:
    """Compares a profile with two runs of a reference. None of them may be empty.

    A distance grows as samples get fewer. So the noise is that between one run and the other cut
    down at random to the profile's size, which is how a faultless profiler would have done.
    """
    chance = random.Random(0)
    noise = statistics.fmean(
        _noise(found["samples"], one, other, chance)
        for one, other in [(first, second), (second, first)] * _DRAWS
    )
    off = statistics.fmean(distance(found["functions"], r["functions"]) for r in (first, second))
    return Error(off - noise, noise, _disagree(first, second))
