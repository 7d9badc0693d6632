"""The profile of examples/shop.py agrees with what it measured. `pytest -s` prints the figures."""

import itertools
import json
import re
from importlib.util import find_spec

import pytest
from reporting import durations, section, text_of
from sampling import MS, cpu, label_values, least_delayed, longest_delay, names, share, wall
from support import ROOT, run_python

from ddprof_native import Profile

if not find_spec("fastapi"):
    pytest.skip("needs `make servers`", allow_module_level=True)

pytestmark = pytest.mark.slow

# AnyIO's stitched stack ends in FastAPI, but the route itself is on the worker's.
FUNCTIONS = {
    "GET /invoice": "invoice",
    "GET /search": "search",
    "GET /dashboard": "panel",
    "GET /login": "login",
}


def run_shop(folder, *rounds):
    path, shop = folder / "shop.pprof", ROOT / "examples/shop.py"
    result = run_python("-m", "ddprof_native", "run", "-o", path, shop, *rounds)
    return Profile.load(path), json.loads(result.stdout)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return run_shop(tmp_path_factory.mktemp("shop"))


@pytest.mark.parametrize("endpoint", FUNCTIONS)
def test_the_pools_cpu_by_endpoint_is_within_5_points(shop, endpoint):
    profile, truth = shop
    pools = profile.filter(function="<executor>").filter(function="crunch")
    true_share = truth["cpu"][endpoint] / sum(truth["cpu"].values())
    by_stack = cpu(pools.filter(function=FUNCTIONS[endpoint])) / cpu(pools)
    by_label = cpu(pools.filter(labels={"trace endpoint": endpoint})) / cpu(pools)

    print(f"{endpoint} CPU: {true_share:.1%}, by stack {by_stack:.1%}, by label {by_label:.1%}")
    assert (by_stack, by_label) == pytest.approx((true_share, true_share), abs=0.05)


@pytest.mark.parametrize("endpoint", ["GET /invoice", "GET /search", "GET /dashboard"])
def test_queue_time_by_endpoint_is_within_15_percent(shop, endpoint):
    profile, truth = shop
    queued = wall(profile.filter(function="<executor queue>", labels={"trace endpoint": endpoint}))

    print(f"{endpoint} queue: {truth['queue'][endpoint] / 1e9:.3f} s, seen {queued / 1e9:.3f} s")
    assert queued == pytest.approx(truth["queue"][endpoint], rel=0.15)


def test_samples_carry_their_own_request_and_endpoint(shop):
    profile, _ = shop
    routes = {function: endpoint for endpoint, function in FUNCTIONS.items()}
    tasks = {}

    def route_of(sample):
        return next((routes[name] for name in names(sample) if name in routes), None)

    def is_right(sample):
        route, request = route_of(sample), sample.labels.get("request id")
        task = sample.labels.get("origin task name", sample.labels.get("task name"))
        is_its_own = request is not None and tasks.setdefault(task, request) == request
        return is_its_own and route == sample.labels.get("trace endpoint")

    requests = profile.filter()
    requests.samples = list(filter(route_of, profile.samples))
    right = share(requests, is_right, "wall-samples")

    print(f"own request and endpoint: {right:.3%} of {requests.total('wall-samples')}")
    assert right >= 0.995
    for key in "request id", "trace endpoint", "origin task id":
        assert label_values(profile.filter(function="housekeeping"), key) == {None}


def test_every_request_is_counted(shop):
    counts = {name: endpoint.count for name, endpoint in shop[0].endpoints().items()}
    assert counts == dict(zip([*FUNCTIONS, "GET /export"], [50, 25, 25, 75, 3], strict=True))


def delay_around_the_stalls(run):
    profile, _ = run
    ends = [s.labels["end_timestamp_ns"] for s in profile.filter(function="export").samples]
    nearby = profile.filter()
    nearby.samples = [
        sample
        for sample in profile.filter(labels={"thread name": "MainThread"}).samples
        if min(ends) <= sample.labels.get("end_timestamp_ns", 0) <= max(ends) + 200 * MS
    ]
    return longest_delay(nearby)


def test_each_stall_is_found_and_no_request_has_a_false_one(shop, tmp_path):
    """A late tick at either end of a stall moves that end, so such a run is repeated in brief."""
    runs = itertools.chain([shop], (run_shop(tmp_path, 1) for _ in itertools.count()))
    profile, truth = least_delayed(runs.__next__, delay_around_the_stalls)
    found = set()
    for task, length in truth["stalls"].items():
        blocked = profile.filter(function="export", labels={"task name": task}, awaiting=False)
        [number] = label_values(blocked, "loop stall")
        seen = wall(profile.filter(labels={"loop stall": number}))
        print(f"stall in {task}: {length / 1e6:.1f} ms, seen {seen / 1e6:.1f} ms")
        assert seen == pytest.approx(length, rel=0.15)
        found.add(number)

    assert len(found) == 3
    # uvicorn's start imports modules on the loop, and FastAPI's first requests do: true stalls.
    for number in label_values(profile, "loop stall") - found - {None}:
        assert profile.filter(function="_find_and_load", labels={"loop stall": number}).samples


def test_the_text_report_alone_gives_the_answers(shop):
    profile, truth = shop
    text = text_of(profile)
    rows = section(text, "Pool work by endpoint")[1:]
    pools = {re.search(r" (GET /\w+|\(none\))", row)[1]: durations(row) for row in rows}
    whole = sum(pools[endpoint][0] for endpoint in FUNCTIONS)

    assert next(iter(pools)) == max(truth["cpu"], key=truth["cpu"].get)
    for endpoint, cpu_ns in truth["cpu"].items():
        true_share = cpu_ns / sum(truth["cpu"].values())
        assert pools[endpoint][0] / whole == pytest.approx(true_share, abs=0.05)
    for endpoint, queued in truth["queue"].items():
        assert pools[endpoint][2] == pytest.approx(queued, rel=0.15)
    [stalls] = [row for row in section(text, "Loop stalls") if " export " in row]
    assert re.search(r" 3 .* blocked export \S*shop.py:\d+ for GET /export$", stalls)
    assert durations(stalls)[0] == pytest.approx(sum(truth["stalls"].values()), rel=0.15)


def test_the_leak_is_found_by_its_label(tmp_path):
    settings = {"enabled": 1, "memory": 1, "memory_interval": "2KiB"}
    env = {f"DDPROF_NATIVE_{name.upper()}": value for name, value in settings.items()}
    env["DDPROF_NATIVE_OUTPUT_PREFIX"] = tmp_path / "shop"
    truth = json.loads(run_python(ROOT / "examples/shop.py", 4, env=env).stdout)
    profile = Profile.load(*tmp_path.iterdir())
    alive = {
        endpoint: profile.filter(labels={"trace endpoint": endpoint}).total("heap-space")
        for endpoint in FUNCTIONS
    }

    print(f"leaked by /search: {truth['leaked']:,} bytes; alive: {alive}")
    leaked = profile.filter(function="search", labels={"trace endpoint": "GET /search"}).total(
        "heap-space"
    )
    assert leaked == pytest.approx(truth["leaked"], rel=0.1)
    assert max(alive, key=alive.get) == "GET /search"
