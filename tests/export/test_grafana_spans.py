"""From a span of OpenTelemetry's real SDK to its flame graph, by the query that Grafana makes."""

import json

import pytest
from grafana import CPU, WALL, Pyroscope
from support import HELPERS, ROOT, run_python
from tracers import TRACERS, needs_tracers

from ddprof_native import Profile

pytestmark = needs_tracers

PEERS = TRACERS.with_name("peers")
PROFILE_ID = "pyroscope.profile.id"
PLACES = {"root", "grandchild", "task", "job", "span in job", "task of an ended span"}


def run_linked(scenario, folder, *paths):
    """Neither we nor the SDK may have anything to say."""
    env = {"PYTHONPATH": ":".join(map(str, (TRACERS, *paths, HELPERS)))}
    env |= {"OTEL_SERVICE_NAME": "shop", "OTEL_RESOURCE_ATTRIBUTES": "service.namespace=web"}
    with Pyroscope() as server:
        program = ROOT / "tests/apps/linked.py"
        result = run_python(program, scenario, server.url, folder / "same", env=env)
    assert result.stderr == ""
    return server, json.loads(result.stdout)


def check_flame_graphs(server, spans, folder):
    pprof = Profile.load(*folder.glob("*.pprof"))
    linked = [span for span in spans if PROFILE_ID in span["attributes"]]
    assert (sorted(span["name"] for span in linked), len(spans)) == (["a", "b"], 8)
    for span in linked:
        query = span["attributes"][PROFILE_ID], *span["range"]
        wall = server.span_samples(WALL, *query, **span["selector"])
        at_work = [s for s in wall if "place" in s.labels]
        assert {s.labels["place"] for s in at_work} == PLACES
        assert {s.labels["request"] for s in at_work} == {span["name"]}
        assert {s.labels["span_name"] for s in wall} == {span["name"]}

        cpu = server.span_samples(CPU, *query, **span["selector"])
        in_file = pprof.filter(labels={"trace endpoint": span["name"]}).total("cpu-time")
        assert sum(s.values[CPU] for s in cpu) == in_file > 0


def test_a_roots_flame_graph_holds_its_child_spans_tasks_and_jobs(tmp_path):
    check_flame_graphs(*run_linked("requests", tmp_path), tmp_path)


@pytest.mark.skipif(not (PEERS / "pyroscope/otel").exists(), reason="needs `make peers`")
def test_the_same_holds_beside_the_processor_of_pyroscope_otel(tmp_path):
    check_flame_graphs(*run_linked("beside_pyroscope_otel", tmp_path, PEERS), tmp_path)


def test_the_attribute_is_set_only_for_pyroscope_and_displaces_nothing(tmp_path):
    _, spans = run_linked("attributes", tmp_path)
    ids = {span["name"]: span["id"] for span in spans}
    assert {span["name"]: span["attributes"] for span in spans} == {
        "only recording": {},
        "only files": {},
        "open at the start": {PROFILE_ID: ids["open at the start"]},
        "own": {PROFILE_ID: "mine"},
        "short values": {},
        "room for one": {"k0": 0, PROFILE_ID: ids["room for one"]},
        "full": {"k0": 0, "k1": 1},
        "stopped": {},
    }
