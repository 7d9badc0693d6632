"""Profiles whose every figure is known, and the HTML reports of them."""

import zlib

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header
from ddprof_native.reports._html.report import HtmlReport

MS = 10**6
START = 1_700_000_000 * 10**9
TIMES = {"cpu-time": "nanoseconds", "wall-time": "nanoseconds"}
THREADS = {"MainThread": 1, "pool_0": 2}


def stack(text):
    """From `main json:dumps@7 <GC>`: our own function, a library's at a line, and a marker."""
    frames = []
    for word in text.split():
        word, _, line = word.partition("@")
        library, _, name = word.rpartition(":")
        file = f"/usr/lib/python3.12/{library}/x.py" if library else "/srv/app.py"
        is_marker = name.startswith("<")
        frames.append(
            Frame(name.replace("_queue", " queue"))
            if is_marker
            else Frame(name, file, int(line or 1))
        )
    return tuple(frames)


def sample(frames, start, end, state="running", thread="MainThread", **labels):
    """Lasts from `start` to `end`, in milliseconds. A label's underscores are spaces."""
    wall = (end - start) * MS
    labels = {key.replace("_", " "): value for key, value in labels.items()}
    native_id = THREADS.get(thread) or zlib.crc32(ascii(thread).encode())
    labels |= {"thread name": thread, "thread native id": native_id}
    labels |= {"thread state": state, "end_timestamp_ns": START + end * MS}
    values = {"cpu-time": wall if state in ("running", "native") else 0, "wall-time": wall}
    return Sample(stack(frames) if isinstance(frames, str) else frames, values, labels)


def untimed(each):
    labels = {key: value for key, value in each.labels.items() if key != "end_timestamp_ns"}
    return Sample(each.frames, each.values, labels)


def profile_of(samples, units=TIMES, comments=()):
    return Profile(Header(units=units, comments=comments), list(samples))


def write_page(profile, path, sample_type=None, **options):
    report = HtmlReport(sample_type, **options)
    profile.replay(report)
    report.export(path)
    return path


LOOP = "main asyncio:run_forever"
CHECKOUT = {"task_id": 7, "task_name": "checkout 1", "trace_endpoint": "/checkout"}
ITS_JOB = {"origin_task_id": 7, "origin_task_name": "checkout 1", "trace_endpoint": "/checkout"}

# One second of two threads. Twenty tasks wait for half of it.
SHOP = profile_of(
    [
        sample("main load@10 json:loads json:decode", 0, 100, tenant="acme"),
        sample("main load@11", 100, 150, tenant="acme"),
        sample("main load@12", 150, 300, tenant="globex"),
        sample("<unreadable>", 300, 310),
        sample(f"{LOOP} selectors:select", 310, 700, "blocked"),
        sample(f"{LOOP} checkout charge", 700, 950, "blocked", loop_stall=1, **CHECKOUT),
        sample(f"{LOOP} checkout render", 950, 1000, **CHECKOUT),
        sample(f"{LOOP} checkout <executor_queue>", 400, 500, "awaiting", **CHECKOUT),
        sample(f"{LOOP} checkout", 500, 700, "awaiting", **CHECKOUT),
        sample("threading:run concurrent:_worker", 0, 500, "blocked", "pool_0"),
        sample("checkout <executor> threading:run render", 500, 700, "native", "pool_0", **ITS_JOB),
        sample("threading:run concurrent:_worker", 700, 1000, "blocked", "pool_0"),
        *(
            sample(f"{LOOP} gather_all fetch asyncio:sleep", 300, 800, "awaiting", **task)
            for task in ({"task_id": 100 + n, "task_name": f"Task-{n}"} for n in range(20))
        ),
    ]
)
