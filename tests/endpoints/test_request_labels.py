"""What every framework's requests share: labels, counts, tracers, forks and destinations."""

import asyncio
import contextlib
import contextvars
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from exported import be_sampled, one_window
from oracles import otlp, pyroscope
from oracles.go_pprof import GO
from sampling import burn_ticks, idle, label_values, running, sleep_ticks, wait_ticks
from support import TIMEOUT, run, run_code

from ddprof_native import Profiler, _native, labels, record


@contextlib.contextmanager
def request(name=None):
    current = _native.Request()
    token = _native.REQUEST.set(current)
    if name:
        current.name(name)
    try:
        yield current
    finally:
        current.end()
        _native.REQUEST.reset(token)


def owners(profile, function):
    """A task that moves during its read gets an estimate, which has its endpoint but no id."""
    samples = profile.filter(function=function).samples
    found = {(s.labels.get("request id"), s.labels.get("trace endpoint")) for s in samples}
    return found - {(None, name) for id, name in found if id and name}


def counts(profile):
    return {name: endpoint.count for name, endpoint in profile.endpoints().items()}


@pytest.mark.interpreter
def test_a_late_name_reaches_the_earlier_samples_of_tasks_and_jobs():
    def job():
        burn_ticks(recording)

    async def child():
        await sleep_ticks(recording)
        await asyncio.get_running_loop().run_in_executor(None, job)

    async def serve():
        with request() as served:
            await asyncio.create_task(child())
            served.name("GET /late")
        return served.id

    with record() as recording:
        id = asyncio.run(serve())

    for function in child, job:
        assert owners(recording.profile, function.__qualname__) == {(id, "GET /late")}
    [only] = recording.profile.endpoints()["GET /late"].slowest
    assert only.id == id


def test_a_job_that_sleeps_on_after_its_request_is_no_longer_part_of_it():
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool, record() as recording:
        try:
            with request("GET /") as served:
                pool.submit(idle, done)
                wait_ticks(recording, 20)
            wait_ticks(recording, 20)
        finally:
            done.set()
    assert owners(recording.profile, "idle") == {(served.id, "GET /"), (None, None)}


def test_a_slow_requests_thread_is_timed_to_the_tick_among_many_that_sleep():
    """A thread that has slept for 100 ms is otherwise found to have woken only by a search."""

    def take_the_gil(done):
        while not done.wait(0.001):
            pass

    def pause():
        time.sleep(0.15)

    def serve():
        with request("GET /slow"):
            for _ in range(3):
                pause()
                pause()

    with running(take_the_gil, *[idle] * 600), record(rate=100) as recording:
        wait_ticks(recording, 20)
        thread = threading.Thread(target=serve)
        thread.start()
        thread.join(TIMEOUT)

    assert None not in label_values(
        recording.profile.filter(function=pause.__qualname__), "request id"
    )
    assert label_values(recording.profile, "trace endpoint") == {None, "GET /slow"}


def test_a_request_is_counted_in_the_window_in_which_it_ends_and_named_in_both(ddprof_agent):
    with Profiler(agent_url=ddprof_agent.url, upload_timeout=TIMEOUT) as profiler:
        with request("GET /long") as served:
            be_sampled(profiler, 5)
            profiler.flush()
            be_sampled(profiler, 5)
        with request():
            pass  # never routed, and never named

    first, second = ddprof_agent.wait(2)
    assert [u.event["endpoint_counts"] for u in (first, second)] == [None, {"GET /long": 1}]
    for upload in first, second:
        assert owners(upload.profile, "be_sampled") == {(served.id, "GET /long")}


def root_span(id):
    span = _native.Span(1, id, id, None, None)
    span.describe("web", "GET /users/1")
    _native.SPAN.set(span)
    return span


def finish(span, name="users"):
    span.describe("web", name)
    span.finish()
    if name:
        _native.count_request(span, span.span_id, name, 5)


def span_inside(work):
    with request("GET /users/{id}"):
        work()
        finish(root_span(7))


def span_outside(work):
    span = root_span(7)
    with request("GET /users/{id}"):
        work()
    finish(span)


def span_ends_later_elsewhere(work):
    with request("GET /users/{id}"):
        span = root_span(7)
        work()
    contextvars.Context().run(finish, span)


def span_never_current(work):
    with request("GET /users/{id}"):
        work()
        _native.count_request(None, 7, "users", 5)


def span_loses_its_name(work):
    span = root_span(7)
    with request("users"):
        finish(span, None)
        work()


def span_never_ends(work):
    with request("users"):
        work()
        contextvars.copy_context().run(root_span, 7)


@pytest.mark.parametrize(
    "serve",
    [
        span_inside,
        span_outside,
        span_ends_later_elsewhere,
        span_never_current,
        span_loses_its_name,
        span_never_ends,
    ],
)
def test_a_traced_request_counts_once_under_the_tracers_name(serve):
    with record() as recording:
        contextvars.Context().run(serve, lambda: burn_ticks(recording))
    assert counts(recording.profile) == {"users": 1}
    [only] = recording.profile.endpoints()["users"].slowest
    assert owners(recording.profile, "burn_ticks") == {(only.id, "users")}


def test_a_request_that_only_a_tracer_saw_has_the_spans_duration():
    with record() as recording:
        contextvars.Context().run(lambda: finish(root_span(7)))
    endpoint = recording.profile.endpoints()["users"]
    assert (endpoint.count, endpoint.total, list(endpoint.slowest)) == (1, 5, [])


def test_the_applications_own_request_id_is_left_as_it_is():
    with record() as recording, request("GET /"), labels({"request id": "abc"}):
        burn_ticks(recording)
    assert owners(recording.profile, "burn_ticks") == {("abc", "GET /")}
    assert counts(recording.profile) == {"GET /": 1}


def test_a_forked_child_is_not_part_of_the_request_and_has_ids_of_its_own():
    result = run_code("""
        import json, os
        from ddprof_native import _native, record

        with record():
            parents = _native.Request()
            parents.name("GET /fork")
            _native.REQUEST.set(parents)
            if os.fork() == 0:
                with record() as recording:
                    burn(0.02)
                    parents.end()
                seen = {s.labels.get("request id") for s in recording.profile.samples}
                gap = abs(_native.Request().id - parents.id)
                counted = list(recording.profile.endpoints())
                print(json.dumps([list(seen), counted, gap]), flush=True)
                os._exit(0)
            os.wait()
    """)
    ids, endpoints, gap = json.loads(result.stdout)
    assert (ids, endpoints) == ([None], [])
    assert gap > 1000


NAME = 'GET /é/"{id}"\\'


def serve_one(profiler):
    with request(NAME):
        be_sampled(profiler)


def test_otlp_gets_the_endpoint_and_the_id(tmp_path):
    [upload], profile = one_window("otlp", tmp_path, serve_one)
    [only] = profile.endpoints()[NAME].slowest
    samples = otlp.read_request(upload).profiles["wall"].samples
    found = {
        (s.attributes.get("python.request.id"), s.attributes.get("trace.endpoint")) for s in samples
    }
    assert found - {(None, None)} == {(only.id, NAME)}


def test_pyroscope_gets_the_endpoint_and_no_series_for_each_request(tmp_path):
    [upload], _ = one_window("pyroscope", tmp_path, serve_one)
    samples = [s for series in pyroscope.read_request(upload) for s in series.samples]
    assert {s.labels.get("span_name") for s in samples} - {None} == {NAME}
    assert {key for s in samples for key in s.labels} == {"span_name", "thread_state"}


def test_no_name_leaves_the_process_without_endpoint_names(tmp_path):
    _, profile = one_window("otlp", tmp_path, serve_one, endpoint_names=False)
    assert profile.endpoints() == {}
    assert label_values(profile, "trace endpoint") == {None}


def test_go_pprof_filters_by_endpoint_and_does_not_print_the_histograms(tmp_path):
    with Profiler(output_prefix=tmp_path / "p") as profiler, request("GET /x"):
        be_sampled(profiler, 5)
    [path] = tmp_path.iterdir()
    options = (
        "-symbolize=none",
        "-top",
        "-sample_index=wall-time",
        "-tagfocus=trace endpoint=GET /x",
    )
    output = run(GO, "tool", "pprof", *options, path).stdout
    assert "be_sampled" in output
    assert "buckets" not in output
