"""Each destination gets lock waits, holds and exceptions under its own types, or nothing at all."""

import sys
from collections import Counter

import pytest
from exported import ROOT_SPAN, contend, names_of, one_window
from oracles import otlp, pyroscope
from otlp_values import EXCEPTION_TYPES, LOCK_TYPES, TIME_TYPES, assert_same_values
from raising import fail
from receivers import Receiver, address
from support import TIMEOUT, run_code

from ddprof_native import labels
from ddprof_native._pytest.upload import parse_upload

pytestmark = pytest.mark.interpreter

HAS_EXCEPTIONS = sys.version_info >= (3, 12)
OTLP_TYPES = LOCK_TYPES | (EXCEPTION_TYPES if HAS_EXCEPTIONS else {})
BLOCK = "block:delay:nanoseconds:contentions:count"
MUTEX = "mutex:delay:nanoseconds:contentions:count"
PYROSCOPE_TYPES = {BLOCK: "lock-acquire-wait", MUTEX: "lock-release-hold"}
if HAS_EXCEPTIONS:
    PYROSCOPE_TYPES["exception:exception:count:cpu:nanoseconds"] = "exception-samples"


def window(destination, folder, work=contend):
    [request], pprof = one_window(destination, folder, work, exceptions=HAS_EXCEPTIONS)
    return request, pprof


def test_datadog_gets_ddtraces_types_and_no_count_of_acquires(tmp_path):
    request, pprof = window("datadog", tmp_path)
    upload = parse_upload(request.headers, request.body).profile
    columns = list(PYROSCOPE_TYPES.values())
    assert list(upload.samples[0].values)[4:] == columns
    for column in columns:
        assert upload.total(column) == pprof.total(column) > 0
    waits = upload.filter(labels={"tenant": "waiter"})
    assert waits.total("lock-acquire-wait") == upload.total("lock-acquire-wait")


def test_otlp_gets_every_stack_label_and_link(tmp_path):
    request, pprof = window("otlp", tmp_path)
    export = otlp.read_request(request)
    assert export.profiles.keys() == (TIME_TYPES | OTLP_TYPES).keys()
    for name in TIME_TYPES | OTLP_TYPES:
        assert_same_values(name, [export], pprof)


def test_pyroscope_gets_the_waiter_as_block_and_the_holder_as_mutex(tmp_path):
    request, pprof = window("pyroscope", tmp_path)
    series = {each.types[0]: each for each in pyroscope.read_request(request)}
    assert list(series)[2:] == list(PYROSCOPE_TYPES)
    for kind, column in PYROSCOPE_TYPES.items():
        expected, found = Counter(), Counter()
        for s in pprof.samples:
            key = names_of(s), *map(s.labels.get, ("tenant", "lock name", "exception type"))
            expected[key] += s.values[column]
        for s in series[kind].samples:
            key = s.names, *map(s.labels.get, ("tenant", "lock_name", "exception_type"))
            found[key] += s.values[kind]
        assert found == +expected and found
        assert series[kind].period == 1

    def chief_labels(kind):
        return max(series[kind].samples, key=lambda s: s.values[kind]).labels

    for kind, tenant in (BLOCK, "waiter"), (MUTEX, "holder"):
        assert chief_labels(kind).keys() == {"lock_name", "span_id", "tenant"}
        assert (chief_labels(kind)["tenant"], chief_labels(kind)["span_id"]) == (tenant, ROOT_SPAN)
    times = [s for each in list(series.values())[:2] for s in each.samples]
    assert {key for s in times for key in s.labels} == {"span_id", "tenant", "thread_state"}


def test_nothing_is_sent_of_what_did_not_happen():
    source = f"""
        from ddprof_native import Profiler
        with Profiler(exceptions={HAS_EXCEPTIONS}, upload_timeout={TIMEOUT}, upload_interval="30m"):
            burn_until_sampled()
    """
    with Receiver() as pushed, Receiver() as exported:
        to = address("pyroscope", pushed.url) | address("otlp", exported.url)
        run_code(source, env={f"DDPROF_NATIVE_{key.upper()}": url for key, url in to.items()})
    names = [each.labels["__name__"] for each in pyroscope.read_request(pushed.requests[0])]
    assert names == ["process_cpu", "wall"]
    assert list(otlp.read_request(exported.requests[0]).profiles) == list(TIME_TYPES)


@pytest.mark.skipif(not HAS_EXCEPTIONS, reason="needs sys.monitoring")
def test_a_users_labels_neither_crowd_out_the_type_nor_pass_for_ours(tmp_path):
    def work(profiler):
        own = {"exception_type": "a", "lock_name": "b"} | {f"key{n}": "x" for n in range(30)}
        with labels(own):
            fail(1, EOFError)

    request, _ = window("pyroscope", tmp_path, work)
    [sample] = [s for s in pyroscope.read_request(request)[-1].samples if s.names[-1] == "fail"]
    expected = {"exception_type": "EOFError", "label_exception_type": "a", "label_lock_name": "b"}
    assert expected.items() <= sample.labels.items()
