"""Profiles of requests whose every sample is written out, with times in milliseconds."""

import json
from collections import Counter

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header

MS = 10**6
EPOCH = 1_700_000_000 * 10**9
UNITS = {"cpu-time": "nanoseconds", "wall-time": "nanoseconds"}
NAME = "GET /x"


def bucket_of(duration):
    shift = max(duration.bit_length() - 6, 0)
    return 32 * shift + (duration >> shift)


def comment(name, requests, listed=10):
    """A window's comment. Each request is its id, start and duration, in nanoseconds."""
    durations = [duration for _, _, duration in requests]
    fields = {
        "name": name,
        "count": len(durations),
        "total": sum(durations),
        "buckets": sorted(Counter(map(bucket_of, durations)).items()),
        "slowest": sorted(requests, key=lambda request: -request[2])[:listed],
    }
    return f"#endpoint={json.dumps(fields)}"


def timed(number, start, end):
    return number, EPOCH + round(start * MS), round((end - start) * MS)


def frame(text):
    """`handler:3` is the application's, `asyncio/sleep` a library's, and `<executor>` a marker."""
    if text.startswith("<") and ":" not in text:
        return Frame(text.replace("_", " "))
    library, _, place = text.rpartition("/")
    name, _, line = place.partition(":")
    file = f"/venv/site-packages/{library}/code.py" if library else "/srv/app.py"
    return Frame(name, file, int(line or 1))


def span(stack, start, end, state, request=1, *, thread=1, endpoint=NAME, timeline=True, **more):
    """A sample. `task=7` stands for the label `task id`, and `loop_wait=` for `loop wait`."""
    labels = {"thread native id": thread, "thread state": state}
    labels |= {"trace endpoint": endpoint} if endpoint else {}
    labels |= {"request id": request} if request else {}
    labels |= {"end_timestamp_ns": EPOCH + round(end * MS)} if timeline else {}
    short = {"task": "task id", "origin": "origin task id"}
    labels |= {short.get(key, key.replace("_", " ")): value for key, value in more.items()}
    wall = round(end * MS) - round(start * MS)
    values = {"cpu-time": wall * (state in ("running", "native")), "wall-time": wall}
    return Sample(tuple(map(frame, stack.split())), values, labels)


def profile_of(samples, *comments, tick=1):
    return Profile(Header(units=UNITS, period=tick * MS, comments=comments), list(samples))
