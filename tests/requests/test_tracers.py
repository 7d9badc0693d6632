"""A sample's span is the one that the real tracer calls current. `make tracers` installs them."""

import json
import re
import sys

import pytest
from sampling import label_values
from support import HELPERS, ROOT, messages, run_python
from tracers import TRACERS, DdtraceSink, needs_tracers

pytestmark = needs_tracers


@pytest.fixture
def traced(ddprof_agent):
    """Runs apps/traced.py, and returns what it printed and the profiler's messages."""

    def run(*arguments, launcher=()):
        env = sink.env | {
            "DDPROF_NATIVE_AGENT_URL": ddprof_agent.url,
            "PYTHONPATH": f"{TRACERS}:{HELPERS}",
        }
        result = run_python(*launcher, ROOT / "tests/apps/traced.py", *arguments, env=env)
        return json.loads(result.stdout), messages(result.stderr)

    with DdtraceSink() as sink:
        yield run


def at(place, key, uploads):
    found = set().union(
        *(
            label_values(u.profile.filter(function="burn", labels={"place": place}), key)
            for u in uploads
        )
    )
    return {value % 2**64 if isinstance(value, int) else value for value in found}


def check_spans(truth, uploads):
    expected = {place: {span} for place, span in truth["spans"].items()}
    assert {place: at(place, "span id", uploads) for place in expected} == expected


def check_requests(tracer, truth, uploads):
    check_spans(truth, uploads)
    for name in "ab":
        for place in f"root {name}", f"child {name}", f"job {name}", f"span in job {name}":
            if truth["instrumented"] or not place.startswith("span in job"):
                assert at(place, "local root span id", uploads) == {truth["spans"][f"root {name}"]}
                assert at(place, "trace endpoint", uploads) == {f"GET /{name}"}
                assert at(place, "trace type", uploads) == {"web" if tracer == "ddtrace" else None}
    assert uploads[0].event["endpoint_counts"] == {"GET /a": 1, "GET /b": 1}
    if tracer == "ddtrace":
        assert uploads[0].tags["runtime-id"].replace("-", "") == truth["runtime id"]


@pytest.mark.slow
@pytest.mark.parametrize("pools", ["instrumented", "plain"])
@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("tracer", ["ddtrace", "otel"])
def test_requests_their_jobs_and_a_restart(traced, ddprof_agent, tracer, order, pools):
    can_instrument = tracer == "ddtrace" or (TRACERS / "opentelemetry/instrumentation").exists()
    if pools == "instrumented" and not can_instrument:
        pytest.skip("OpenTelemetry before 1.25 has no instrumentation for threads")
    truth, said = traced("requests", tracer, order, pools)

    check_requests(tracer, truth, ddprof_agent.wait(2))
    assert said == []


@pytest.mark.slow
def test_under_ddtrace_run(traced, ddprof_agent):
    launcher = (TRACERS / "bin/ddtrace-run", sys.executable)
    truth, said = traced("requests", "ddtrace", "before", "instrumented", launcher=launcher)

    check_requests("ddtrace", truth, ddprof_agent.wait(2))
    assert said == []


@pytest.mark.parametrize("tracer", ["ddtrace", "otel"])
def test_a_forked_child_has_its_spans_and_its_runtime_id(traced, ddprof_agent, tracer):
    truth, _ = traced("fork", tracer, "before", "plain")

    child, parent = ddprof_agent.wait(2)
    check_spans(truth, [child])
    assert child.tags["runtime-id"] != parent.tags["runtime-id"]
    if tracer == "ddtrace":
        assert child.tags["runtime-id"].replace("-", "") == truth["runtime id"]


@pytest.mark.parametrize("tracer", ["ddtrace", "otel"])
def test_an_unknown_version_gives_one_message_and_no_link(traced, ddprof_agent, tracer):
    _, [message] = traced("unknown", tracer, "before", "plain")

    assert re.search(r"99\.0(: it)? is not a version we know", message)
    assert at("span", "span id", ddprof_agent.wait(2)) == {None}


def test_the_latest_of_three_sources_wins_and_none_outlives_its_block(traced, ddprof_agent):
    truth, said = traced("together", "otel", "after", "plain")

    check_spans(truth, ddprof_agent.wait())
    assert said == []
