"""OTLP requests, read by the official package, beside the pprof file of the same window."""

import os
import platform
import uuid
from collections import Counter
from importlib.metadata import version

import pytest
from exported import ROOT_SPAN, SPANS, TRACE, be_sampled, one_window
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)
from oracles.otlp import decode, read_request
from receivers import OTLP_PATH, Receiver, address, outcomes, status
from support import TIMEOUT, messages, run_code

from ddprof_native import Profiler, labels, set_trace_context

TIME_TYPES = {
    "cpu": ("cpu-time", "nanoseconds"),
    "samples": ("cpu-samples", "count"),
    "wall": ("wall-time", "nanoseconds"),
    "wall_samples": ("wall-samples", "count"),
}
MEMORY_TYPES = {
    "alloc_space": ("alloc-space", "bytes"),
    "alloc_objects": ("alloc-samples", "count"),
    "inuse_space": ("heap-space", "bytes"),
    "inuse_objects": ("heap-live-samples", "count"),
}
ATTRIBUTES = {
    "thread id": "thread.id",
    "thread name": "thread.name",
    "thread native id": "python.thread.native_id",
    "thread state": "python.thread.state",
    "task id": "python.task.id",
    "task name": "python.task.name",
    "origin task id": "python.origin_task.id",
    "origin task name": "python.origin_task.name",
    "tenant": "tenant",
}
NO_LINK = ("0" * 32, "0" * 16)


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    [request], pprof = one_window(
        "otlp", tmp_path_factory.mktemp("otlp"), memory=True, memory_interval="64KiB"
    )
    return request, read_request(request), pprof


def link_of(sample):
    if "span id" not in sample.labels:
        return None
    return sample.labels["trace id"], f"{sample.labels['span id'] % 2**64:016x}"


@pytest.mark.parametrize("name", TIME_TYPES | MEMORY_TYPES)
def test_every_stack_label_and_link_has_the_pprofs_value(name, window):
    _, export, pprof = window
    column, unit = (TIME_TYPES | MEMORY_TYPES)[name]
    expected, found = Counter(), Counter()
    for s in pprof.samples:
        stack = tuple((f.name, f.file, f.first_line, f.line, f.column) for f in s.frames)
        expected[stack, *map(s.labels.get, ATTRIBUTES), link_of(s)] += s.values[column]
    for s in export.profiles[name].samples:
        stack = tuple((f.name, f.file, f.first_line, f.line, f.column) for f in s.frames)
        found[stack, *map(s.attributes.get, ATTRIBUTES.values()), s.link] += s.value
    assert found == +expected
    assert (found.total(), export.profiles[name].unit) == (pprof.total(column), unit)
    assert found.total() > 0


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
