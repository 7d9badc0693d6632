"""Profiles with extreme numbers and awkward names, made from a seed."""

import random

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header

NUMBERS = [0, 1, -1, 127, 128, 2**31, 2**63 - 1, -(2**63)]
WORDS = ["main", "Cart.total", "<module>", "größe", "渲染", "a b\n\x1b[2J", "x" * 300]


def random_profile(seed):
    rng = random.Random(seed)
    frames = [
        Frame(*rng.choices(WORDS, k=2), *rng.choices(NUMBERS, k=3), rng.choice(["", "a", "a.b"]))
        for _ in range(rng.choice([1, 10, 300]))
    ]
    types = rng.sample(WORDS, rng.randint(1, 4))
    header = Header(
        units={name: rng.choice(["count", "bytes"]) for name in types},
        default_type=rng.choice(types),
        period=rng.choice(NUMBERS),
        period_type=(types[0], "nanoseconds"),
        start_ns=rng.choice(NUMBERS),
        duration_ns=rng.choice(NUMBERS),
        comments=tuple(rng.sample(WORDS, rng.randint(0, 3))),
        label_units={"size": "bytes"},
    )
    samples = [
        Sample(
            tuple(rng.choices(frames, k=rng.choice([0, 1, 5, 200]))),
            {name: rng.choice(NUMBERS) for name in types},
            {key: rng.choice(WORDS + NUMBERS) for key in rng.sample(WORDS, rng.randint(0, 3))}
            | {"size": rng.choice(NUMBERS), "span id": rng.getrandbits(64)}
            | ({"end_timestamp_ns": rng.choice(NUMBERS)} if rng.random() < 0.5 else {}),
        )
        for _ in range(rng.randint(1, 30))
    ]
    return Profile(header, samples)
