"""OTLP requests, read by the official package, beside the pprof file of the same window."""

import ctypes
import os
import platform
import threading
import time
import uuid
from collections import Counter
from importlib.metadata import version

import pytest
from exported import ROOT_SPAN, SPANS, TRACE, be_sampled, one_window, serve
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)
from oracles.otlp import decode, read_request
from otlp_values import MEMORY_TYPES, TIME_TYPES, assert_same_values, many_functions, one_flush
from receivers import OTLP_PATH, Receiver, address, outcomes, status
from support import TIMEOUT, messages, run_code, wait_until

from ddprof_native import Profiler, labels, set_trace_context

NO_LINK = ("0" * 32, "0" * 16)


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    [request], pprof = one_window(
        "otlp", tmp_path_factory.mktemp("otlp"), memory=True, memory_interval="64KiB"
    )
    return request, read_request(request), pprof


@pytest.mark.parametrize("name", TIME_TYPES | MEMORY_TYPES)
def test_every_stack_label_and_link_has_the_pprofs_value(name, window):
    _, export, pprof = window
    assert_same_values(name, [export], pprof)


def test_columns_count_from_1_and_a_marker_has_none(tmp_path):
    def work(profiler):
        code = compile("wait(profiler)\nif 1:\n    x = wait(profiler)", "columns.py", "exec")
        exec(code, {"wait": be_sampled, "profiler": profiler})

    [request], _ = one_window("otlp", tmp_path, lambda p: (work(p), serve(p)))
    frames = {f for s in read_request(request).profiles["wall"].samples for f in s.frames}
    assert {(f.line, f.column) for f in frames if f.file == "columns.py"} >= {(1, 1), (3, 9)}
    assert {(f.line, f.column) for f in frames if f.name == "<executor>"} == {(0, 0)}


def test_code_that_has_no_columns_is_given_none():
    with Receiver() as receiver:
        source = f"""
            import ddprof_native
            with ddprof_native.Profiler(otlp_endpoint="{receiver.url}", upload_timeout={TIMEOUT}):
                burn_until_sampled()
        """
        run_code(source, env={"PYTHONNODEBUGRANGES": 1})
    walls = [read_request(request).profiles["wall"] for request in receiver.requests]
    frames = {
        f
        for wall in walls
        for s in wall.samples
        for f in s.frames
        if f.file == "<string>" and f.line
    }
    assert {frame.column for frame in frames} == {0}


def by_period(export):
    """CPU time as Pyroscope reads it, and as it is: both by leaf."""
    counts, read, true = export.profiles["samples"], Counter(), Counter()
    for s in counts.samples:
        read[s.frames[-1].name] += s.value * counts.period[2]
    for s in export.profiles["cpu"].samples:
        true[s.frames[-1].name] += s.value
    return read, true


def test_samples_times_their_period_are_the_cpu_time(window):
    counts, cpu = window[1].profiles["samples"], window[1].profiles["cpu"]
    read, true = by_period(window[1])
    rounding = sum(s.value for s in counts.samples)
    rounding += counts.period[2] * sum(s.value >= 10**8 for s in cpu.samples)
    assert abs(read.total() - true.total()) <= rounding


def test_much_cpu_that_no_sample_saw_has_samples_of_its_own(tmp_path):
    def spin_in_a_native_thread(profiler):
        libc, lock, thread = ctypes.CDLL(None), ctypes.byref(ctypes.c_int()), ctypes.c_ulong()
        be_sampled(profiler)
        libc.pthread_spin_init(lock, 0)
        libc.pthread_spin_lock(lock)
        assert libc.pthread_create(ctypes.byref(thread), None, libc.pthread_spin_lock, lock) == 0
        try:
            wait_until(lambda: time.clock_gettime(time.pthread_getcpuclockid(thread.value)) > 0.4)
        finally:
            libc.pthread_spin_unlock(lock)
            libc.pthread_join(thread, None)

    [request], pprof = one_window("otlp", tmp_path, spin_in_a_native_thread)
    export = read_request(request)
    read, true = by_period(export)
    assert pprof.filter(function="<other threads>").total("cpu-samples") == 0
    assert true["<other threads>"] > 10**8
    assert (
        abs(read["<other threads>"] - true["<other threads>"])
        <= export.profiles["samples"].period[2]
    )


@pytest.fixture(scope="module")
def large():
    """A workload whose names alone come to 4 MB."""
    return many_functions(stacks=200, depth=20, module="m" * 1000)


def test_a_large_window_is_split_and_a_retry_sends_only_what_is_missing(large, tmp_path):
    with Receiver(status(200), status(503)) as receiver:
        counts, pprof = one_flush(receiver.url, tmp_path, large, serve)
    failed = receiver.requests.pop(1)
    assert (counts, failed.body) == ((2, 0, 0), receiver.requests[1].body)
    exports = list(map(read_request, receiver.requests))
    for name in TIME_TYPES | MEMORY_TYPES:
        assert_same_values(name, exports, pprof)
    assert max(len(request.content) for request in receiver.requests) < 2_000_000
    starts = [export.profiles["cpu"].start for export in exports]
    assert starts == [starts[0] + n * 10**6 for n in range(len(exports))]


def test_no_profile_has_more_samples_than_pyroscope_takes(tmp_path):
    def allocate(profiler):
        for n in range(17_000):
            with labels(n=str(n)):
                bytes(100_000)
            if n % 200 == 0:
                be_sampled(profiler, ticks=2)  # so that the queue of events has room

    def in_a_shallow_stack(profiler):
        (thread := threading.Thread(target=allocate, args=(profiler,))).start()
        thread.join()

    with Receiver() as receiver:
        one_flush(receiver.url, tmp_path, in_a_shallow_stack)
    requests = [ExportProfilesServiceRequest.FromString(r.content) for r in receiver.requests]
    profiles = [each.resource_profiles[0].scope_profiles[0].profiles for each in requests]
    assert max(len(p.samples) for each in profiles for p in each) <= 16_000
    assert sum(len(each[len(TIME_TYPES)].samples) for each in profiles) > 16_000


def test_a_refused_request_fails_its_window_but_the_others_are_sent(large, tmp_path, capfd):
    with Receiver(partial(1, "too old")) as receiver:
        counts, pprof = one_flush(receiver.url, tmp_path, large)
    assert counts == (1, 1, 0) and len(receiver.requests) > 2
    assert_same_values("alloc_space", list(map(read_request, receiver.requests)), pprof)
    [said] = messages(capfd.readouterr().err)
    assert said.endswith("rejected 1 of the profiles: too old")


def test_spans_are_links_and_not_attributes(window):
    _, export, _ = window
    assert export.links[0] == NO_LINK
    assert sorted(export.links[1:]) == sorted((TRACE, span) for span in SPANS)
    linked = [s for s in export.profiles["wall"].samples if s.link]
    assert {s.attributes["trace.local_root_span_id"] for s in linked} == {ROOT_SPAN}
    assert {s.attributes["tenant"] for s in linked if "tenant" in s.attributes} == {"acme", "é,\n"}
    assert not any(" " in key or v == TRACE for s in linked for key, v in s.attributes.items())


def test_each_profile_has_its_own_period_and_cpu_comes_first(window):
    request, export, _ = window
    assert (request.path, request.headers["Content-Encoding"]) == (OTLP_PATH, "gzip")
    assert list(export.profiles) == [*TIME_TYPES, *MEMORY_TYPES]
    assert export.profiles["samples"].period[:2] == ("cpu", "nanoseconds")
    assert export.profiles["wall"].period[:2] == ("wall", "nanoseconds")
    assert {export.profiles[name].period for name in MEMORY_TYPES} == {("space", "bytes", 65536)}
    assert len({(profile.start, profile.duration) for profile in export.profiles.values()}) == 1


def test_python_frames_say_so_and_markers_do_not(window):
    frames = {f.name: f for s in window[1].profiles["wall"].samples for f in s.frames}
    assert (frames["burn"].system_name, frames["burn"].type) == ("support.burn", "cpython")
    assert frames["<executor>"].type is None


def no_zero_entry(message):
    message.dictionary.string_table[0] = "x"


def unused_link(message):
    message.dictionary.link_table.add(trace_id=b"t" * 16, span_id=b"s" * 8)


def unmerged_sample(message):
    samples = message.resource_profiles[0].scope_profiles[0].profiles[0].samples
    samples.append(samples[0])


def index_out_of_range(message):
    message.dictionary.stack_table[1].location_indices.append(10**6)


@pytest.mark.parametrize(
    "damage", [no_zero_entry, unused_link, unmerged_sample, index_out_of_range]
)
def test_the_validator_notices_damage(damage, window):
    message = ExportProfilesServiceRequest.FromString(window[0].content)
    decode(message.SerializeToString())
    damage(message)
    with pytest.raises(AssertionError):
        decode(message.SerializeToString())


def test_a_window_with_no_span_has_one_link_also_after_a_restart():
    with Receiver() as receiver:
        profiler = Profiler(**address("otlp", receiver.url), rate=1000, upload_timeout=TIMEOUT)
        with profiler, set_trace_context(TRACE, SPANS[0]):
            be_sampled(profiler)
        with profiler:
            be_sampled(profiler)
    first, second = map(read_request, receiver.requests)
    assert (first.links, second.links) == ([NO_LINK, (TRACE, SPANS[0])], [NO_LINK])
    assert list(second.profiles) == list(TIME_TYPES)


def test_the_resource_follows_the_conventions(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=web-1,process.pid=1,note=a%2Cb%0Ac")
    monkeypatch.setenv("DD_GIT_REPOSITORY_URL", "https://bot:hunter2@git.invalid/shop.git")
    identity = {"service": "shop", "env": "prod", "version": "1.2", "tags": {"é": "\0\udc80"}}
    [request], _ = one_window("otlp", tmp_path, be_sampled, **identity)
    export = read_request(request)
    assert uuid.UUID(export.resource.pop("service.instance.id")).version == 4
    export.resource.pop("container.id", None)
    assert export.scope == ("ddprof-native", version("ddprof-native"))
    assert export.resource == {
        "service.name": "shop",
        "service.version": "1.2",
        "deployment.environment.name": "prod",
        "vcs.repository.url.full": "https://git.invalid/shop.git",
        "host.name": "web-1",
        "note": "a,b\nc",
        "é": "??",
        "process.pid": os.getpid(),
        "process.runtime.name": "cpython",
        "process.runtime.version": platform.python_version(),
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "ddprof-native",
        "telemetry.sdk.version": version("ddprof-native"),
    }


def test_a_users_label_cannot_pass_for_ours(tmp_path):
    def work(profiler):
        with labels({"thread.name": "fake", "service.name": "other"}):
            be_sampled(profiler)

    [request], _ = one_window("otlp", tmp_path, work, module_names=True, otlp_compression="none")
    assert "Content-Encoding" not in request.headers
    wall = read_request(request).profiles["wall"]
    sample = next(s for s in wall.samples if "label_thread.name" in s.attributes)
    assert sample.attributes["thread.name"] == "MainThread"
    assert sample.attributes["label_service.name"] == "other"
    assert "exported.one_window" in [frame.name for frame in sample.frames]


def test_the_standard_variables_are_enough():
    with Receiver() as receiver:
        env = {
            "DDPROF_NATIVE_ENABLED": "1",
            "DDPROF_NATIVE_EXPORT": "otlp",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/base/",
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20abc,Content-Type=text/plain",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0",
            "OTEL_SERVICE_NAME": "shop",
        }
        assert run_code("", env=env).stderr == ""
    [request] = receiver.requests
    assert (request.path, request.headers["Authorization"]) == (f"/base{OTLP_PATH}", "Bearer abc")
    assert request.headers.get_all("Content-Type") == ["application/x-protobuf"]
    assert read_request(request).resource["service.name"] == "shop"


def partial(rejected, message):
    content = {"rejected_profiles": rejected, "error_message": message}
    return status(200, ExportProfilesServiceResponse(partial_success=content).SerializeToString())


@pytest.mark.parametrize(
    ("reply", "expected", "words"),
    [
        (partial(2, "too old"), (0, 1, 0), "HTTP status 200: rejected 2 of the profiles: too old"),
        (partial(0, "upgrade soon"), (1, 0, 0), "with a warning: HTTP status 200: upgrade soon"),
        (partial(0, ""), (1, 0, 0), None),
        (status(200, b"\xff not protobuf"), (1, 0, 0), None),
        (status(400, b"\x08\x03\x12\x09bad index"), (0, 1, 0), "HTTP status 400: bad index"),
        (status(404, b"404 page not found\n"), (0, 1, 0), "HTTP status 404: 404 page not found"),
        (status(500), (0, 1, 0), "HTTP status 500"),
    ],
)
def test_a_verdict_is_reported_and_not_retried(reply, expected, words, capfd):
    with Receiver(reply) as receiver:
        profiler = Profiler(**address("otlp", receiver.url), upload_timeout=TIMEOUT)
        with profiler:
            pass
    assert (outcomes(profiler), len(receiver.requests)) == (expected, 1)
    said = messages(capfd.readouterr().err)
    assert [line.endswith(words) for line in said] == ([True] if words else [])
