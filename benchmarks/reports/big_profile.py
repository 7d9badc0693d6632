"""Writes a profile of any size, shaped like a busy service's: big_profile.py SAMPLES FILE [SEED]

Its tables grow with it, as a long recording's do: there is a distinct stack, about 35 frames deep,
for every 10 samples, and a request with its own span and task for every 40.
"""

import itertools
import random
import sys
from collections.abc import Iterator

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header, Labels, Stack
from ddprof_native._data.table import from_samples

WORKERS = 7
TICK_NS = 1_000_000
START_NS = 1_700_000_000 * 10**9
UNITS = {
    "cpu-time": "nanoseconds",
    "cpu-samples": "count",
    "wall-time": "nanoseconds",
    "wall-samples": "count",
}
LIBRARY = "/opt/venv/lib/python3.13/site-packages"


def functions(folder: str, count: int) -> list[list[Frame]]:
    """The frames of `count` functions, at eight lines each."""
    package = folder.rpartition("/")[2]
    return [
        [
            Frame(f"{package}_{n}", f"{folder}/m{n // 20}.py", first + line, 4, first, package)
            for line in range(1, 9)
        ]
        for n, first in enumerate(10 + n % 20 * 30 for n in range(count))
    ]


def call_paths(rng: random.Random, count: int) -> list[Stack]:
    """Each branches off an earlier one, so that they form a tree with hot trunks."""
    code = functions("/srv/shop", 1000) + functions(f"{LIBRARY}/orm", 1000)
    paths: list[Stack] = [tuple(rng.choice(rng.choice(code)) for _ in range(15))]
    while len(paths) < count:
        trunk = paths[int(len(paths) * rng.random() ** 2)]
        kept = trunk[: min(rng.randint(len(trunk) // 2, len(trunk)), 40)]
        paths.append(kept + tuple(rng.choice(rng.choice(code)) for _ in range(rng.randint(1, 9))))
    return paths


def samples(count: int, seed: int) -> Iterator[Sample]:
    """At each tick the loop, each worker and two waiting tasks give one. One thread has the GIL."""
    rng = random.Random(seed)
    loop = tuple(frames[0] for frames in functions(f"{LIBRARY}/web", 15))
    pool = (*loop[-3:], Frame("<executor>"), *(f[0] for f in functions(f"{LIBRARY}/pool", 4)))
    queue = (Frame("<executor queue>"),)
    paths = call_paths(rng, max(count // 10, 6))
    on_loop = [loop + path for path in paths[0::3]]
    in_pool = [path[:5] + pool + path[5:] for path in paths[1::3]]
    queued = [loop + path + queue for path in paths[2::3]]

    for tick in itertools.count():
        holder = rng.randrange(WORKERS + 1)
        for slot in range(WORKERS + 3):
            thread = slot if slot <= WORKERS else 0
            request = (tick + 4 * slot) // 40 * (WORKERS + 3) + slot + 1
            role = "origin task" if thread else "task"
            waiting = rng.choice(["native", "gil-wait", "blocked"])
            state = "awaiting" if slot > WORKERS else "running" if slot == holder else waiting
            labels: Labels = {
                "thread id": 0x7F00_0000_0000 + thread,
                "thread native id": 100 + thread,
                "thread name": f"pool_{thread}" if thread else "MainThread",
                "thread state": state,
                f"{role} id": 0x5500_0000_0000 + request % 512 * 64,
                f"{role} name": f"Task-{request}",
                "span id": request * 0x9E37_79B9_7F4A_7C15 % 2**64,
                "trace endpoint": f"GET /route{request % 23}",
                "end_timestamp_ns": START_NS + (tick + 1) * TICK_NS,
            }
            if slot == 0 and tick % 2000 < 150:
                labels["loop stall"] = tick // 2000 + 1
            busy = state in ("running", "native")
            values = [rng.randrange(TICK_NS // 2, TICK_NS) * busy, int(busy), TICK_NS, 1]
            stack = rng.choice(queued if slot > WORKERS else in_pool if thread else on_loop)
            yield Sample(stack, dict(zip(UNITS, values, strict=True)), labels)


def write(path: str, count: int, seed: int = 1) -> None:
    """The same seed gives the same file."""
    header = Header(
        units=UNITS,
        default_type="cpu-time",
        period=TICK_NS,
        period_type=("cpu-time", "nanoseconds"),
        start_ns=START_NS,
        duration_ns=count // (WORKERS + 3) * TICK_NS,
    )
    Profile(header, from_samples(header, itertools.islice(samples(count, seed), count))).save(path)


if __name__ == "__main__":
    write(sys.argv[2], int(sys.argv[1]), *map(int, sys.argv[3:]))
