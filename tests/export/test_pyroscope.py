"""Pushes to a receiver that enforces Pyroscope's rules, beside the pprof of the same window."""

import base64
import json
import sys
from collections import Counter

import pytest
from exported import ROOT_SPAN, SPANS, TRACE, be_sampled, names_of, one_window
from grafana import ALLOCATED, CPU, IN_USE, WALL, Pyroscope
from oracles.pyroscope import PUSH_PATH, read_request
from receivers import Receiver, outcomes, stall, status
from support import TIMEOUT, messages, wait_until

from ddprof_native import Profile, Profiler, labels, set_trace_context

TYPES = {
    CPU: "cpu-time",
    WALL: "wall-time",
    ALLOCATED: "alloc-space",
    "memory:alloc_objects:count:space:bytes": "alloc-samples",
    IN_USE: "heap-space",
    "memory:inuse_objects:count:space:bytes": "heap-live-samples",
}


def samples_of(series, kind):
    return [sample for each in series if kind in each.types for sample in each.samples]


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    settings = {"memory": True, "memory_interval": "64KiB", "stall_threshold": "1ms"}
    [request], pprof = one_window("pyroscope", tmp_path_factory.mktemp("push"), **settings)
    return read_request(request), pprof


@pytest.mark.parametrize("kind", TYPES)
def test_every_stack_and_span_has_the_pprofs_value(kind, window):
    series, pprof = window
    expected, found = Counter(), Counter()
    for s in pprof.samples:
        span = ROOT_SPAN if "span id" in s.labels else None
        key = names_of(s), span, s.labels.get("tenant"), s.labels.get("thread state")
        expected[key] += s.values[TYPES[kind]]
    for s in samples_of(series, kind):
        key = s.names, *map(s.labels.get, ("span_id", "tenant", "thread_state"))
        found[key] += s.values[kind]
    assert +found == +expected
    assert found.total() > 0


def test_no_label_differs_from_task_to_task_but_the_span(window):
    series, pprof = window
    assert {"task name", "origin task id", "loop stall"} <= {
        key for sample in pprof.samples for key in sample.labels
    }
    samples = [sample for each in series for sample in each.samples]
    assert {key for s in samples for key in s.labels} == {"span_id", "tenant", "thread_state"}
    assert {s.labels.get("span_id") for s in samples} == {None, ROOT_SPAN}


def test_memory_has_the_interval_as_its_period_and_is_not_cumulative(window):
    series, _ = window
    assert [kind for each in series for kind in each.types] == list(TYPES)
    assert (series[-1].period, series[-1].labels["__delta__"]) == (65536, "false")


def test_tenant_and_basic_authentication():
    with Receiver() as receiver:
        url = receiver.url.replace("//", "//123:p%40ss@") + "/base/"
        headers = {"X-Scope-OrgID": "team"}
        with Profiler(pyroscope_url=url, pyroscope_headers=headers, upload_timeout=TIMEOUT):
            pass
    [request] = receiver.requests
    assert receiver.queries == []  # there are no trace ids
    assert (request.path, request.headers["X-Scope-OrgID"]) == (f"/base{PUSH_PATH}", "team")
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'123:p@ss').decode()}"
    assert [kind for each in read_request(request) for kind in each.types] == [CPU, WALL]


def test_no_tag_or_label_can_get_a_push_refused(tmp_path, capfd):
    awkward = {"k8s.pod": "a,b\n", "k8s-pod": "x", "1st": "é" * 2000, "__name__": "x", "é": "y"}
    tags = awkward | {"service_name": "other"} | {f"tag{n}": "x" for n in range(15)}

    def work(profiler):
        own = {"span_id": "mine", "a b": "1", "a.b": "2"} | {f"key{n}": "x" for n in range(29)}
        with set_trace_context(TRACE, SPANS[0]), labels(own):
            be_sampled(profiler)

    [request], _ = one_window("pyroscope", tmp_path, work, service="shop", env="prod", tags=tags)
    _, wall = read_request(request)
    expected = {"service_name": "shop", "env": "prod", "k8s_pod": "a,b", "label_1st": "é" * 1024}
    assert (expected | {"__name__": "wall"}).items() <= wall.labels.items()
    fullest = max((sample.labels for sample in wall.samples), key=len)
    assert {"span_id": SPANS[0], "label_span_id": "mine", "a_b": "1"}.items() <= fullest.items()
    [warning] = messages(capfd.readouterr().err)
    assert warning.endswith("20 tags at most, so not tag14")


def test_a_deep_stack_keeps_its_leaf_end(tmp_path):
    def descend(profiler, depth=1100):
        return descend(profiler, depth - 1) if depth else be_sampled(profiler)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        [request], _ = one_window("pyroscope", tmp_path, descend, max_frames=4096)
    finally:
        sys.setrecursionlimit(limit)
    deepest = [s.names for s in samples_of(read_request(request), WALL) if "burn" in s.names]
    assert {(len(names), names[0].endswith(" frames omitted>")) for names in deepest} == {
        (1000, True)
    }


def build_info(version, indent=None, **more):
    data = {**more, "version": version, "revision": "0123abc", "goVersion": "go1.26.1"}
    return status(200, json.dumps({"status": "success", "data": data}, indent=indent).encode())


def trace_ids_of_two_windows(*answers, timeout=TIMEOUT):
    """Returns the receiver, and the ids in each window."""
    with Receiver(answers=answers) as receiver:
        url = receiver.url.replace("//", "//user:key@") + "/base"
        profiler = Profiler(pyroscope_url=url, upload_interval="30m", upload_timeout=timeout)
        most = {f"key{n}": "x" for n in range(32)}
        with set_trace_context(TRACE, SPANS[0]), labels(most), profiler:
            be_sampled(profiler, ticks=3)
            profiler.flush()
            be_sampled(profiler, ticks=3)
    assert (outcomes(profiler), profiler.stats()["last_error"]) == ((2, 0, 0), None)
    windows = (samples_of(read_request(request), WALL) for request in receiver.requests)
    return receiver, [{s.labels.get("trace_id") for s in each} - {None} for each in windows]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (build_info("2.2.0"), {TRACE}),
        (build_info("v2.10.1", indent=2), {TRACE}),
        (build_info("3.0.0-rc.1"), {TRACE}),
        (build_info("2.0.3"), set()),
        (build_info("1.21.0"), set()),
        (build_info("main-31415926"), set()),
        (build_info(""), set()),
        (build_info("3.0.1", application="Grafana Mimir"), set()),
        (status(200), set()),
        (status(401), set()),
    ],
)
def test_trace_ids_go_only_to_a_server_that_makes_no_series_of_them(answer, expected):
    receiver, found = trace_ids_of_two_windows(answer)
    assert found == [expected, expected]
    [query] = receiver.queries
    assert query.path == "/base/api/v1/status/buildinfo" and query.headers["Authorization"]


def test_a_server_that_cannot_say_its_version_now_is_asked_again():
    _, found = trace_ids_of_two_windows(status(503), build_info("2.2.0"))
    assert found == [set(), {TRACE}]


@pytest.mark.slow
def test_a_server_that_never_says_its_version_still_gets_the_profile():
    _, found = trace_ids_of_two_windows(stall, timeout=20)
    assert found == [set(), set()]


def test_waiting_for_the_version_holds_up_no_later_window(tmp_path):
    """The question would time out after six minutes."""
    settings = {"upload_interval": "50ms", "upload_timeout": "1h", "output_prefix": tmp_path / "p"}
    with Receiver(answers=[stall]) as receiver, set_trace_context(TRACE, SPANS[0]):
        profiler = Profiler(pyroscope_url=receiver.url, **settings)
        profiler.start()
        try:
            wait_until(lambda: receiver.queries)
            receiver.wait(len(receiver.requests) + 3)
            files = len(list(tmp_path.glob("*.pprof")))
            wait_until(lambda: len(list(tmp_path.glob("*.pprof"))) >= files + 3)
        finally:
            profiler.stop(flush=False)


def one_large_window(server, folder, spans):
    """Each sampled allocation has a span, and so a row, of its own. Returns the file's profile."""
    with Profiler(
        pyroscope_url=server.url,
        output_prefix=folder / "same",
        memory=True,
        memory_interval=4096,
        upload_interval="30m",
        upload_timeout=TIMEOUT,
    ) as profiler:
        kept = []
        for span in range(1, spans + 1):
            with set_trace_context(TRACE, span):
                block = bytes(100_000)
            if span % 200 == 0:
                kept.append(block)
                be_sampled(profiler, ticks=1)
    assert outcomes(profiler) == (2, 0, 0)
    return Profile.load(*folder.iterdir())


def check_totals(server, pprof):
    """profiles() also checks that no part has arrived twice."""
    kinds = CPU, WALL, ALLOCATED
    assert [server.total(kind) for kind in kinds] == [pprof.total(TYPES[kind]) for kind in kinds]


def test_a_window_of_many_samples_is_split_and_its_heap_reads_whole(tmp_path):
    with Pyroscope() as server:
        pprof = one_large_window(server, tmp_path, spans=20_000)
    check_totals(server, pprof)
    parts = server.profiles(IN_USE)
    assert sum(len(each.samples) for each in parts) > 16000
    assert sum(any(s.values[IN_USE] for s in each.samples) for each in parts) > 1
    assert server.steps(IN_USE, parts[-1].start_ms) == [pprof.total("heap-space")]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_last_window_waits_for_a_shared_limit_and_repeats_only_what_was_refused(is_old, tmp_path):
    with Pyroscope(is_old=is_old, is_crowded=True) as server:
        pprof = one_large_window(server, tmp_path, spans=200)
    assert len(server.requests) == 2 and server.refused
    assert is_old or len(server.refused) < len(server.taken)
    check_totals(server, pprof)


def test_an_exit_does_not_wait_for_a_quota_that_is_used_up():
    message = b'{"code":"resource_exhausted","message":"limit of 1.0 GiB/day reached"}'
    with (
        Receiver(otherwise=status(429, message)) as receiver,
        Profiler(pyroscope_url=receiver.url, upload_timeout=TIMEOUT) as profiler,
    ):
        pass
    assert "1.0 GiB/day reached" in profiler.stats()["last_error"]
    assert outcomes(profiler) == (0, 0, 1)
    assert len(receiver.requests) <= 5
