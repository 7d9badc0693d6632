"""`profile.endpoints()` through merges, files and filters."""

import dataclasses
import json
import math
import random

import pytest
from endpoint_profiles import MS, comment, profile_of, span, timed
from reporting import text_of

from ddprof_native import Profile
from ddprof_native._data.endpoints import MAX_SLOWEST

NAMES = ["GET /users/{id}", 'GET /a="b"\\', "größe\n\x1b[2J", "tasks.send"]


def saved(path, *comments):
    profile_of([span("handler", 0, 1, "running")], *comments).save(path)
    return path


def nearest_rank(durations, percent):
    return sorted(durations)[math.ceil(len(durations) * percent / 100) - 1]


@pytest.mark.parametrize("seed", range(20))
def test_any_merge_of_windows_gives_the_figures_of_all_their_requests(seed, tmp_path):
    rng = random.Random(seed)
    truth, paths = {}, []
    for window in range(rng.randint(2, 6)):
        comments = [f"process={rng.randrange(2)}:a"]
        for name in rng.sample(NAMES, rng.randint(1, len(NAMES))):
            middle = rng.uniform(0, 25)
            requests = [
                (rng.getrandbits(52), rng.getrandbits(60), int(rng.lognormvariate(middle, 1.5)))
                for _ in range(rng.choice([1, 2, 30, 400]))
            ]
            truth.setdefault(name, []).extend(requests)
            comments.append(comment(name, requests))
        paths.append(saved(tmp_path / f"{window}", *comments))
    merged = Profile.load(*paths)

    assert merged.endpoints().keys() == truth.keys()
    for name, endpoint in merged.endpoints().items():
        durations = [duration for _, _, duration in truth[name]]
        assert (endpoint.count, endpoint.total) == (len(durations), sum(durations))
        assert endpoint.p50 == pytest.approx(nearest_rank(durations, 50), rel=1 / 64)
        assert endpoint.p99 == pytest.approx(nearest_rank(durations, 99), rel=1 / 64)
        assert [each.duration for each in endpoint.slowest[:10]] == sorted(durations)[::-1][:10]
        assert set(map(dataclasses.astuple, endpoint.slowest)) <= set(truth[name])
    assert len(merged._header.comment_values("#endpoint")) == len(truth)

    rng.shuffle(paths)
    cut = rng.randrange(1, len(paths))
    Profile.load(*paths[:cut]).save(tmp_path / "some")
    again = Profile.load(*paths[cut:], tmp_path / "some").endpoints()
    assert list(again.items()) == list(merged.endpoints().items())


def test_a_percentile_among_the_listed_requests_is_exact():
    requests = [(n, 0, 1_000_003 + n) for n in range(1, 8)]
    [endpoint] = profile_of([], comment("a", requests)).endpoints().values()
    assert (endpoint.p50, endpoint.p99) == (1_000_007, 1_000_010)
    with pytest.raises(dataclasses.FrozenInstanceError):
        endpoint.count = 0


def test_equal_comments_both_count_and_the_list_of_slowest_is_bounded(tmp_path):
    same = comment("a", [(n, 0, n) for n in range(1, 257)], listed=256)
    endpoint = Profile.load(*(saved(tmp_path / n, same) for n in "12345")).endpoints()["a"]
    assert (endpoint.count, len(endpoint.slowest)) == (5 * 256, MAX_SLOWEST)


GOOD = {"name": "b", "count": 1, "total": 5, "buckets": [[5, 1]], "slowest": [[1, 2, 5]]}
CHANGES = [
    *({"name": 3}, {"count": 0}, {"count": True}, {"total": -1}, {"total": 10**400}),
    *({"buckets": []}, {"buckets": [[10**9, 1]]}, {"buckets": [[5, 0]]}, {"buckets": [5]}),
    *({"slowest": [[1, 2]]}, {"slowest": [[1, 2, "3"]]}, {"slowest": None}, {"total": math.nan}),
]


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", "null", "{}", "[" * 100_000, *(json.dumps(GOOD | each) for each in CHANGES)],
    ids=lambda text: text[:90],
)
def test_a_damaged_comment_loses_nothing_else_and_the_report_says_so(text, tmp_path):
    whole = f"#endpoint={json.dumps(GOOD)}"
    paths = saved(tmp_path / "1", f"#endpoint={text}", whole, "note"), saved(tmp_path / "2", whole)
    merged = Profile.load(*paths)

    assert {name: each.count for name, each in merged.endpoints().items()} == {"b": 2}
    assert "note" in merged._header.comments
    assert "Damaged, and left out: 1 record of an endpoint's latency" in text_of(merged)


@pytest.fixture(params=["columns", "objects"])
def three(request, tmp_path):
    """The endpoint `quick` has no sample."""
    samples = [span(name, 0, 9, "running", n, endpoint=name) for n, name in enumerate("ab", 1)]
    comments = [comment(name, [timed(n, 0, 9)]) for n, name in enumerate(["a", "b", "quick"], 1)]
    profile_of(samples, *comments).save(tmp_path / "three.pprof")
    profile = Profile.load(tmp_path / "three.pprof")
    if request.param == "objects":
        assert profile.samples
    return profile


def test_a_filter_keeps_the_endpoints_of_its_samples_with_their_whole_figures(three):
    everything = three.endpoints()
    assert three.filter().endpoints() == everything
    assert three.filter(function="a").endpoints() == {"a": everything["a"]}
    assert list(three.filter(labels={"request id": 2}).endpoints()) == ["b"]
    assert list(three.filter(labels={"trace endpoint": "quick"}).endpoints()) == ["quick"]
    assert three.filter(function="nothing").endpoints() == {}
    three.samples = three.samples[:1]
    assert list(three.endpoints()) == ["a"]


def test_the_commands_keep_the_figures_and_write_no_endpoint_that_was_filtered_out(three, command):
    command("report", "three.pprof", "three.pprof", "-o", "twice.pprof")
    command("report", "three.pprof", "--label", "trace endpoint=b", "-o", "b.pprof")

    assert Profile.load("twice.pprof").endpoints()["quick"].total == 18 * MS
    assert Profile.load("b.pprof").endpoints() == {"b": three.endpoints()["b"]}
    assert "#endpoint" not in command("diff", "three.pprof", "twice.pprof").out
