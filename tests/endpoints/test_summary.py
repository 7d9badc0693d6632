"""What the text report says of endpoints, on profiles whose every sample is known."""

import random

import pytest
from endpoint_profiles import EPOCH, MS, NAME, comment, profile_of, span, timed
from reporting import section, text_of

from ddprof_native.reports import HtmlReport
from ddprof_native.reports._latency import Latency

LABELS = [
    "task id",
    "origin task id",
    "request id",
    "loop wait",
    "local root span id",
    "process id",
]
SERVER = "middleware:2 starlette/Route.handle"
POOL = "sqlalchemy/QueuePool._do_get sqlalchemy/util/wait_for"


@pytest.fixture
def profile():
    """GET /x waits 16 ms for a connection, and 4 ms for the loop, which GET /model holds."""
    samples, ours, models = [], [], []
    for n in range(1, 201):
        at, refreshes = 1000 * n, n % 100 == 0
        model = {"request": 1000 + n, "task": 2, "endpoint": "GET /model"}
        samples += [
            span(f"{SERVER} orders:7 {POOL}", at, at + 16, "awaiting", n, task=1),
            span(f"{SERVER} orders:7", at + 16, at + 20, "awaiting", n, task=1, loop_wait="true"),
            span(f"{SERVER} fastapi/serialize_response", at + 14, at + 18, "running", **model),
            span(f"{SERVER} fastapi/serialize_response <GC>", at + 18, at + 20, "running", **model),
        ]
        if refreshes:
            samples.append(span(f"{SERVER} refresh:3", at + 20, at + 420, "blocked", n, task=1))
        ours.append(timed(n, at, at + 20 + 400 * refreshes))
        models.append(timed(1000 + n, at + 14, at + 20))
    figures = comment(NAME, ours, listed=200), comment("GET /model", models, listed=200)
    return profile_of(samples, *figures, comment("GET /quick", [timed(9999, 0, 0.1)]))


def test_the_report_opens_with_the_table_of_endpoints(profile):
    text = text_of(profile)
    assert text.startswith("Endpoints")
    assert section(text, "Endpoints") == [
        "count p50 p99 CPU each endpoint largest wait",
        "200 20.0 ms 20.0 ms 0 GET /x 67% waiting for a connection from the pool in orders "
        "srv/app.py:7",
        "200 6.0 ms 6.0 ms 6.0 ms GET /model little; 100% CPU for the response model",
        "1 0.1 ms 0.1 ms 0 GET /quick (too few samples)",
    ]
    assert "Where the time of GET /quick" not in text
    assert section(text_of(profile, top=1), "Endpoints")[-1] == "(2 more, with 201 requests)"


def test_the_slowest_stand_beside_the_typical(profile):
    text = text_of(profile)
    assert section(text, "Where the time of GET /x") == [
        "mean typical slowest 1%",
        "24.0 ms 20.0 ms 420.0 ms in all",
        "16.0 ms 16.0 ms 16.0 ms waiting for a connection from the pool in orders srv/app.py:7, "
        "in sqlalchemy's QueuePool._do_get",
        "4.0 ms - 400.0 ms blocking the event loop in refresh srv/app.py:3",
        "4.0 ms 4.0 ms 4.0 ms ready, but the event loop was busy",
        "4.0 ms 4.0 ms 4.0 ms of which behind the response model of GET /model "
        "fastapi's serialize_response",
    ]
    assert section(text, "Where the time of GET /model")[2:] == [
        "6.0 ms 6.0 ms 6.0 ms CPU for the response model fastapi's serialize_response",
        "2.0 ms 2.0 ms 2.0 ms of which collecting garbage",
    ]


def test_a_filter_by_endpoint_changes_nothing_of_its_breakdown(profile, command):
    profile.save("x.pprof")
    text = command("report", "x.pprof", "--label", f"trace endpoint={NAME}").out
    assert len(section(text, "Endpoints")) == 2
    assert section(text, "Where") == section(text_of(profile), f"Where the time of {NAME}")


def test_a_filter_by_request_gives_that_requests_breakdown(profile):
    lines = section(
        text_of(profile.filter(labels={"request id": 100})), "Where the time of request"
    )
    assert lines[1:3] == [
        "420.0 ms in all",
        "400.0 ms blocking the event loop in refresh srv/app.py:3",
    ]


def test_what_a_filter_keeps_is_not_scaled_up_even_once_it_is_saved(profile, command):
    profile.filter(awaiting=True).save("x.pprof")
    lines = section(command("report", "x.pprof").out, f"Where the time of {NAME}")
    assert lines[2].startswith("16.0 ms 16.0 ms waiting for a connection")
    assert lines[-1] == "4.0 ms 400.0 ms too few samples to say, or filtered out"


def test_the_table_says_when_a_wait_was_mostly_the_loops_or_the_slowest_requests():
    samples = [
        span("handler asyncio/sock_recv", 0, 40, "awaiting", task=1),
        span("export", 5, 40, "blocked", 2, task=2, endpoint="GET /y"),
    ]
    text = text_of(profile_of(samples, comment(NAME, [timed(1, 0, 40)])))
    assert "waiting in handler, mostly while the loop was held by export of GET /y" in text

    requests = [timed(1, 0, 400), *(timed(n, 0, 0.01) for n in range(2, 101))]
    text = text_of(profile_of([span("refresh", 0, 400, "blocked")], comment(NAME, requests)))
    assert "100% waiting in refresh, in the slowest 1%" in text


def test_names_stay_text():
    name = "GET /{0:>9}%s\x1b[2J\n\ud800" + "x" * 5000
    sample = span("h\x1b[1m", 0, 50, "blocked", endpoint=name)
    text = text_of(profile_of([sample], comment(name, [timed(1, 0, 50)])))
    assert "\x1b" not in text
    assert r"Where the time of GET /{0:>9}%s\x1b[2J\n\ud800xxx" in text
    assert max(map(len, text.splitlines())) < 200


def test_a_machine_that_is_short_of_cpus_is_said_to_be():
    sample = span("handler", 0, 400, "running")
    sample.values["cpu-time"] //= 4
    text = text_of(profile_of([sample], comment(NAME, [timed(1, 0, 400)])))
    assert "75% of what is called CPU below was a wait for a core" in text


@pytest.mark.parametrize("seed", range(60))
def test_parts_add_up_and_reports_render_whatever_a_file_holds(seed, tmp_path):
    rng = random.Random(seed)
    numbers = [0, 1, -5, MS, 30 * MS, 30 * MS, 900 * MS, 2**62]
    frames = f"{SERVER} {POOL} <executor> <executor_queue> <process_pool> <GC> asyncio/to_thread "
    frames += "handler concurrent/Future.result starlette/BackgroundTask.__call__"
    states = ["running", "blocked", "awaiting", "gil-wait", "unknown"]
    samples = []
    for _ in range(rng.choice([0, 3, 80])):
        stack = " ".join(rng.choices(frames.split(), k=rng.randint(0, 5)))
        sample = span(stack, 0, rng.randint(1, 99), rng.choice(states), rng.randint(0, 4))
        sample.values["wall-time"] = rng.choice(numbers)
        for key in rng.sample(LABELS, rng.randint(0, 3)):
            sample.labels[key] = rng.choice([1, 2, "text"])
        sample.labels.pop(rng.choice([*sample.labels, None, None]), None)
        samples.append(sample)
    requests = [(n, EPOCH, abs(rng.choice(numbers))) for n in range(rng.choice([1, 5, 300]))]
    figures = comment(NAME, requests, listed=rng.choice([0, 10]))
    profile = profile_of(samples, figures, tick=rng.choice([0, 1, 10, -1]))

    latency = Latency(profile._table())
    endpoint = latency.endpoints[NAME]
    lengths = [(latency.of_endpoint(NAME), endpoint.total // endpoint.count)]
    lengths += [(latency.of_typical(NAME), endpoint.p50)]
    lengths += [(latency.of_request(each), each.duration) for each in endpoint.slowest]
    for parts, length in lengths:
        assert sum(part.ns for part in parts) == length
        assert all(part.ns > 0 for part in parts)
    assert text_of(profile).startswith("Endpoints")
    profile.replay(page := HtmlReport())
    page.export(tmp_path / "page.html")
