"""The breakdown of latency, on profiles whose every sample is known. Times are milliseconds."""

import random
from collections import Counter

import pytest
from endpoint_profiles import EPOCH, MS, NAME, comment, profile_of, span, timed

from ddprof_native.reports import _latency
from ddprof_native.reports._latency import CPU, GIL, LOOP, QUEUE, UNKNOWN, WAIT, Latency
from ddprof_native.reports._parts import by_row, words_of

SERVER = "<module>:9 asyncio/Runner.run middleware:2 starlette/Router.app"
SUBMIT = "handler:5 asyncio/BaseEventLoop.run_in_executor"


def latency_of(samples, *requests, tick=1, listed=10):
    figures = comment(NAME, [timed(*each) for each in requests], listed)
    return Latency(profile_of(samples, figures, tick=tick)._table())


def in_ms(parts):
    sums = Counter()
    for part in parts:
        sums[part.kind, part.line and part.line.name] += part.ns / MS
    return pytest.approx(dict(sums), abs=0.001)


def parts_of(samples, end, **options):
    """Of one request, which started at 0."""
    latency = latency_of(samples, (1, 0, end), **options)
    [request] = latency.endpoints[NAME].slowest
    parts = latency.of_request(request)
    assert in_ms(parts) == in_ms(latency.of_endpoint(NAME)).expected
    assert sum(part.ns for part in parts) == end * MS
    return parts


def test_each_kind_of_time_is_told_apart():
    samples = [
        span("handler:1", 0, 10, "running", task=1),
        span("handler:2 fetch:1 asyncio/sleep", 10, 30, "awaiting", task=1),
        span("handler:2 fetch:1 asyncio/sleep", 30, 35, "awaiting", task=1, loop_wait="true"),
        span("handler:5 <executor_queue>", 35, 65, "awaiting", task=1),
        span("handler:5", 65, 100, "awaiting", task=1),
        span(f"{SUBMIT} <executor> job:1", 65, 72, "gil-wait", thread=2, origin=1),
        span(f"{SUBMIT} <executor> job:1", 72, 100, "native", thread=2, origin=1),
    ]
    assert in_ms(parts_of(samples, 100)) == {
        (CPU, "handler"): 10,
        (WAIT, "fetch"): 20,
        (LOOP, "fetch"): 5,
        (QUEUE, "handler"): 30,
        (GIL, "job"): 7,
        (CPU, "job"): 28,
    }


def test_concurrent_children_share_the_time():
    samples = [
        span("a asyncio/sleep", 0, 30, "awaiting", task=2),
        span("b asyncio/sleep", 0, 60, "awaiting", task=3),
        span("c asyncio/sleep", 0, 100, "awaiting", task=4),
    ]
    assert in_ms(parts_of(samples, 100)) == {(WAIT, "a"): 10, (WAIT, "b"): 25, (WAIT, "c"): 65}


@pytest.mark.parametrize("timeline", [True, False])
@pytest.mark.parametrize(
    ("waiter", "state", "labels"),
    [
        ("handler:5", "awaiting", {"task": 1}),
        ("view:1 anyio/AsyncIOBackend.run_sync_in_worker_thread", "awaiting", {"task": 1}),
        ("view concurrent/Future.result threading/Condition.wait", "blocked", {}),
        ("view asgiref/AsyncToSync.__call__ queue/Queue.get", "blocked", {}),
        ("view asyncio/BaseEventLoop._run_once selectors/EpollSelector.select", "blocked", {}),
        ("gevent/WSGIHandler.handle view", "awaiting", {"task": 9}),
        ("view eventlet/GreenThread.wait eventlet/BaseHub.switch", "awaiting", {"task": 9}),
        ("django/ASGIHandler.listen_for_disconnect asyncio/Event.wait", "awaiting", {"task": 9}),
    ],
)
def test_what_only_waits_for_the_requests_own_work_gets_none_of_it(waiter, state, labels, timeline):
    samples = [
        span(waiter, 0, 50, state, timeline=timeline, **labels),
        span(f"{SUBMIT} <executor> job", 0, 50, "running", thread=2, origin=1, timeline=timeline),
    ]
    assert in_ms(parts_of(samples, 50)) == {(CPU, "job"): 50}


def test_a_task_that_waits_for_something_else_beside_its_job_shares_the_time():
    samples = [
        span("handler:6 asyncpg/Connection.fetch", 0, 50, "awaiting", task=1),
        span(f"{SUBMIT} <executor> job", 0, 50, "running", thread=2, origin=1),
    ]
    assert in_ms(parts_of(samples, 50)) == {(WAIT, "handler"): 25, (CPU, "job"): 25}


def test_before_a_job_is_its_queue_and_after_it_a_busy_loop():
    job = f"{SUBMIT} <process_pool> <module>:3 concurrent/_process_worker zlib/compress"
    samples = [
        span("handler:5", 0, 100, "awaiting", task=1),
        span(job, 30, 80, "running", origin=1, process_id="2"),
        span("other", 75, 100, "running", 2, task=2, endpoint="GET /other"),
    ]
    parts = parts_of(samples, 100)
    assert in_ms(parts) == {(QUEUE, "handler"): 30, (CPU, "handler"): 50, (LOOP, "handler"): 20}
    [(holder, ns)] = parts[-1].behind
    assert (holder.line.name, holder.endpoint, ns) == ("other", "GET /other", 20 * MS)


@pytest.mark.parametrize("timeline", [True, False])
def test_a_worker_that_was_forked_in_a_task_has_a_queue_and_blocks_no_loop(timeline):
    worker = {"origin": 1, "task": 5, "origin_process_id": 1, "process_id": "2"}
    samples = [
        span("handler:5", 0, 100, "awaiting", task=1, timeline=timeline),
        span(f"{SUBMIT} <process_pool> job", 70, 100, "blocked", timeline=timeline, **worker),
    ]
    parts = parts_of(samples, 100)
    assert in_ms(parts) == {(QUEUE, "handler"): 70, (WAIT, "job"): 30}
    assert not any(part.blocks_loop for part in parts)


def test_work_after_the_response_is_not_latency():
    after = f"{SERVER} starlette/BackgroundTask.__call__ anyio/run_sync"
    samples = []
    for n in range(1, 31):
        samples += [
            span(f"{SERVER} handler", 100 * n, 100 * n + 10, "running", n, task=n),
            span(after, 100 * n + 10, 100 * n + 90, "awaiting", n, task=n),
            span("send_mail", 100 * n + 10, 100 * n + 90, "blocked", n, thread=2, origin=n),
        ]
    latency = latency_of(samples, *((n, 100 * n, 100 * n + 10) for n in range(1, 31)))
    assert in_ms(latency.of_endpoint(NAME)) == {(CPU, "handler"): 10}


@pytest.mark.parametrize(
    ("stack", "line", "call"),
    [
        (
            f"{SERVER} fastapi/serialize_response pydantic/validate",
            "serialize_response",
            "validate",
        ),
        (f"{SERVER} fastapi/serialize_response validator", "validator", None),
        (
            f"{SERVER} handler sqlalchemy/QueuePool._do_get queue/get",
            "handler",
            "QueuePool._do_get",
        ),
        (f"{SERVER} handler asyncio/wait_for asyncio/sleep", "handler", "wait_for"),
        (f"{SERVER} starlette/send uvicorn/drain asyncio/wait", "drain", None),
        ("<module>:9 asyncio/Runner.run middleware:1 redis/get", "middleware", "get"),
        ("<module>:9 asyncio/Runner.run starlette/gzip", "gzip", None),
    ],
)
def test_the_line_is_the_requests_own_and_not_its_servers_or_middlewares(stack, line, call):
    [part] = parts_of([span(stack, 0, 10, "awaiting", task=1)], 10)
    assert (part.line.name, part.call and part.call.name) == (line, call)


def test_a_call_blocks_the_loop_only_in_a_task():
    samples = [span("a", 0, 30, "blocked", task=1), span("b", 30, 50, "blocked", thread=2)]
    assert [part.blocks_loop for part in parts_of(samples, 50)] == [True, False]


@pytest.mark.parametrize(("blocked", "behind"), [((70, 100), [30]), ((20, 50), [])])
def test_only_a_long_step_that_leads_up_to_a_waits_end_is_said_to_hold_it(blocked, behind):
    samples = [
        span("handler asyncio/sock_recv", 0, 100, "awaiting", task=1),
        span("other", *blocked, "blocked", 2, task=2, endpoint="GET /other"),
    ]
    [part] = parts_of(samples, 100)
    assert [ns / MS for _, ns in part.behind] == behind


@pytest.mark.parametrize(
    ("seen", "end", "expected"),
    [
        (380, 400, {(CPU, "a"): 400}),
        (200, 400, {(CPU, "a"): 200, (UNKNOWN, None): 200}),
        (10, 12, {(UNKNOWN, None): 12}),
    ],
)
def test_samples_are_scaled_only_if_they_cover_most_of_the_time(seen, end, expected):
    assert in_ms(parts_of([span("a", 0, seen, "running")], end, tick=10)) == expected


def service(count, *, identified=lambda n: True, **options):
    """Requests of 20 ms, in which a job takes half. One in a hundred also refreshes for 400 ms."""
    samples, requests = [], []
    for n in range(1, count + 1):
        start, is_slow = 1000 * n, n % 100 == 0
        more = options | {"request": n}
        if not (is_slow or identified(n)):
            more |= {"request": 0, "timeline": False}
        samples += [
            span("handler:4 asyncio/sleep", start, start + 10, "awaiting", task=n, **more),
            span("handler:5", start + 10, start + 20, "awaiting", task=n, **more),
            span(f"{SUBMIT} <executor> job", start + 10, start + 20, "native", origin=n, **more),
        ]
        if is_slow:
            samples += [span("refresh ssl/read", start + 20, start + 420, "awaiting", **more)]
        requests.append((n, start, start + 20 + 400 * is_slow))
    return samples, requests


@pytest.mark.parametrize(
    "options",
    [{}, {"timeline": False}, {"identified": lambda n: n % 7 == 0}, {"identified": lambda n: 0}],
    ids=["whole", "no timeline", "mostly estimates", "all estimates"],
)
def test_the_slowest_are_told_from_the_typical(options):
    samples, requests = service(300, **options)
    latency = latency_of(samples, *requests)
    usual = {(WAIT, "handler"): 10, (CPU, "job"): 10}
    half = latency.endpoints[NAME].p50 / 2 / MS

    assert in_ms(latency.of_endpoint(NAME)) == usual | {(WAIT, "refresh"): 4}
    assert in_ms(latency.of_typical(NAME)) == dict.fromkeys(usual, half)
    assert in_ms(latency.of_slowest(NAME)) == usual | {(WAIT, "refresh"): 400}


def test_few_requests_are_swept_and_the_rest_follow_them(monkeypatch):
    swept, sweep = [], _latency.Accountant.account
    monkeypatch.setattr(_latency.Accountant, "account", lambda *a: swept.append(1) or sweep(*a))
    monkeypatch.setattr(_latency, "_SWEPT_ROWS", 30)
    monkeypatch.setattr(_latency, "_MIN_SWEPT_ROWS", 30)
    samples, requests = service(300)
    mean = latency_of(samples, *requests).of_endpoint(NAME)

    assert in_ms(mean) == {(WAIT, "handler"): 10, (CPU, "job"): 10, (WAIT, "refresh"): 4}
    assert len(swept) == 3 + 10


def test_very_many_stacks_give_few_parts_and_the_right_shares():
    rest = {"request": 0, "timeline": False}
    samples = [
        span(f"f{n}", 0, 1, "blocked" if n % 2 else "running", **rest) for n in range(16_000)
    ]
    samples.append(span("large", 0, 4000, "gil-wait", **rest))
    parts = latency_of(samples, (1, 0, 20_000)).of_endpoint(NAME)
    kinds = Counter()
    for part in parts:
        kinds[part.kind] += part.ns / MS

    assert len(parts) <= 102
    assert kinds == pytest.approx({CPU: 8000, WAIT: 8000, GIL: 4000}, rel=0.05)


def test_requests_that_only_a_tracer_saw_go_by_their_root_spans():
    samples, requests = service(200)
    for sample in samples:
        sample.labels["local root span id"] = sample.labels.pop("request id")
    latency = latency_of(samples, *requests, listed=0)

    assert in_ms(latency.of_endpoint(NAME)).expected[WAIT, "refresh"] == pytest.approx(4)
    assert {part.line.name for part in latency.of_typical(NAME)} == {"handler", "job"}
    assert latency.of_slowest(NAME) == []


@pytest.mark.parametrize("seed", range(40))
def test_a_sweep_agrees_with_counting_each_millisecond(seed):
    rng = random.Random(seed)
    samples, plan = [], []
    for n in range(rng.randint(1, 25)):
        start = rng.randint(-20, 110)
        end, task = start + rng.randint(1, 60), rng.randint(1, 3)
        what = rng.choice(["sleeps", "awaits", "job", "joins"])
        stack, state, labels = {
            "sleeps": (f"f{n} asyncio/sleep", "awaiting", {"task": task}),
            "awaits": (f"f{n} asyncio/to_thread", "awaiting", {"task": task}),
            "job": (f"f{n}", "running", {"origin": task, "thread": 2}),
            "joins": (f"f{n} concurrent/Future.result", "blocked", {"thread": 3}),
        }[what]
        samples.append(span(stack, start, end, state, **labels))
        plan.append((f"f{n}", what, task, range(start, end)))
    samples.append(span("view concurrent/Future.result", 0, 100, "blocked", thread=4))
    plan.append(("view", "joins", 0, range(100)))
    rng.shuffle(samples)

    truth = Counter()
    for instant in range(100):
        now = [each[:3] for each in plan if instant in each[3]]
        busy = {task for _, what, task in now if what == "job"}
        now = [each for each in now if each[1] != "awaits" or each[2] not in busy]
        now = [each for each in now if each[1] != "joins"] or now
        truth.update({name: 1 / len(now) for name, _, _ in now})
    found = Counter()
    for part in parts_of(samples, 100):
        found[part.line.name] += part.ns / MS
    assert found == pytest.approx(dict(truth), abs=0.001)

    latency = latency_of(samples, (1, 0, 100))
    stretches = latency.stretches(latency.endpoints[NAME].slowest[0])
    assert [each.start for each in stretches] == sorted(each.start for each in stretches)
    assert sum(s.end - s.start for s in stretches) == sum(len(each[3]) for each in plan) * MS
    assert all(EPOCH <= s.start < s.end <= EPOCH + 100 * MS for s in stretches if s.counts)


def test_a_wait_for_a_lock_names_it():
    samples = [
        span("handler:1", 0, 30, "awaiting", task=1, lock_name="limit"),
        span("handler:1", 30, 50, "awaiting", task=1),
        span("handler:1", 50, 60, "awaiting", task=1, lock_name="limit", loop_wait="true"),
        span("handler:2", 60, 100, "blocked", task=1, lock_name="Pool._lock"),
    ]
    assert [(words_of(part), part.ns // MS) for part in parts_of(samples, 100)] == [
        ("blocking the event loop for the lock Pool._lock in handler", 40),
        ("waiting for the lock limit in handler", 30),
        ("waiting in handler", 20),
        ("ready, but the event loop was busy in handler", 10),
    ]


def test_a_wait_for_a_lock_names_the_library_that_takes_it_but_not_the_acquire():
    samples = [
        span("handler:1 asyncio/Lock.acquire", 0, 60, "awaiting", task=1, lock_name="limit"),
        span("handler:2 logging/Handler.acquire", 60, 100, "blocked", lock_name="Handler.lock"),
    ]
    rows = by_row(parts_of(samples, 100))
    assert [row.call and row.call.name for row in rows] == [None, "Handler.acquire"]
