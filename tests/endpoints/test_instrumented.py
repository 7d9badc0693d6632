"""ddtrace's and OpenTelemetry's own instrumentation of the frameworks, beside our hooks."""

import json
from collections import Counter
from importlib.util import find_spec

import pytest
from sampling import label_values
from support import HELPERS, ROOT, messages, run_python
from tracers import TRACERS, DdtraceSink, needs_tracers

from ddprof_native import Profile


@needs_tracers
@pytest.mark.skipif(not find_spec("flask"), reason="needs `make servers`")
@pytest.mark.slow
@pytest.mark.parametrize("first", ["profiler", "tracer"])
@pytest.mark.parametrize("tracer", ["ddtrace", "opentelemetry"])
def test_the_tracers_name_wins_and_each_request_counts_once(tracer, first, tmp_path):
    with DdtraceSink() as sink:
        env = sink.env | {"PYTHONPATH": f"{ROOT}:{TRACERS}:{HELPERS}"}
        result = run_python(
            ROOT / "tests/apps/instrumented.py", tracer, first, env=env, cwd=tmp_path
        )

    assert not messages(result.stderr)
    for framework, names in json.loads(result.stdout).items():
        profile = Profile.load(tmp_path / f"{framework}.pprof")
        endpoints = profile.endpoints()
        assert len(names) == 3, framework
        assert "GET <unmatched>" not in names
        assert {name: each.count for name, each in endpoints.items()} == Counter(names), framework

        samples = profile.filter(function="view")
        assert label_values(samples, "trace endpoint") == {names[0]}, framework
        ids = {request.id for request in endpoints[names[0]].slowest}
        assert label_values(samples, "request id") == ids, framework
        assert len(ids) == 2
