"""Profiles with contention, deadlocks and exceptions whose every figure is known."""

from dataclasses import replace

from pages import LOOP, MS, TIMES, profile_of, sample, untimed

from ddprof_native import Frame

WAIT, HOLD, RAISED = "lock-acquire-wait", "lock-release-hold", "exception-samples"
UNITS = TIMES | {WAIT: "nanoseconds", HOLD: "nanoseconds", RAISED: "count"}
UNKNOWN, HANDOVER = (Frame("<unknown holder>"),), (Frame("<lock handover>"),)


def incident(samples):
    filled = [replace(each, values=dict.fromkeys(UNITS, 0) | each.values) for each in samples]
    return profile_of(filled, UNITS)


def waited(frames, ms, lock, state="blocked", thread="MainThread", **labels):
    each = sample(frames, 0, ms, state, thread, lock_name=lock, **labels)
    return replace(each, values=each.values | {WAIT: ms * MS})


def held(frames, ms, lock, **labels):
    each = untimed(sample(frames, 0, ms, thread="pool_0", lock_name=lock, **labels))
    del each.labels["thread state"]
    return replace(each, values={HOLD: ms * MS})


def raised(frames, count, kind, **labels):
    each = sample(frames, 0, 1, exception_type=kind, **labels)
    del each.labels["thread state"]
    return replace(each, values={RAISED: count})


def task(number):
    return {"task_id": number, "task_name": f"Task-{number}"}


CONTENDED = [
    sample("main work@3", 0, 100, thread="pool_0"),
    waited("main checkout@12", 600, "Pool._lock", trace_endpoint="GET /a"),
    waited("main checkout@12", 200, "Pool._lock", thread="t2", trace_endpoint="GET /b"),
    waited("main give_back@20", 200, "Pool._lock", thread="t3"),
    held("main refresh@40 requests:get socket:recv", 400, "Pool._lock", trace_endpoint="GET /c"),
    held(UNKNOWN, 75, "Pool._lock"),
    held(HANDOVER, 25, "Pool._lock"),
    waited(f"{LOOP} fetch@7 asyncio:acquire", 300, "limit", "awaiting", **task(1)),
    held(f"{LOOP} fetch@8 asyncio:sleep", 300, "limit", **task(2)),
]
DEADLOCKED = [
    waited("main ab@5", 900, "b", thread="left", deadlock=1, trace_endpoint="GET /a"),
    waited("main ba@9", 800, "a", thread="right", deadlock=1),
    *(sample(f"{LOOP} ring@30", 0, 500, "awaiting", deadlock=2, **task(n)) for n in range(10, 15)),
]
RAISING = [
    sample("main work@3", 0, 100),
    raised("main look_up@14", 9000, "KeyError", trace_endpoint="GET /a"),
    raised("main parse@22 json:loads", 1000, "KeyError"),
    raised("main connect@31", 2, "db.Timeout"),
]
