"""A profile that any release wrote still opens, whole. The files in saved/ are never rewritten."""

import pytest
from support import ROOT, burn_until_sampled

from ddprof_native import Frame, Profile, Sample, record
from ddprof_native._data.model import Header

OLDER = [ROOT / f"tests/saved/format-{number}.pprof" for number in (1, 2)]


def test_format_1():
    profile = Profile.load(ROOT / "tests/saved/format-1.pprof")

    # As `go tool pprof -raw` adds them up.
    types = ("cpu-time", "cpu-samples", "wall-time", "wall-samples")
    assert [profile.total(name) for name in types] == [32251089, 5, 327295033, 67]
    assert len(profile.samples) == 10
    assert profile.filter(labels={"loop stall": 1}).total("wall-time") == 124276467

    job = max(profile.filter(function="render").samples, key=lambda s: s.values["cpu-time"])
    names = [frame.name for frame in job.frames]
    assert names[:3] == ["invoice", "BaseEventLoop.run_in_executor", "<executor>"]
    assert job.frames[-1] == Frame("render", "app.py", 4, 10, 2, "app")
    assert job.labels == {
        "thread id": 140646811543232,
        "thread native id": 26490,
        "thread name": "asyncio_0",
        "thread state": "running",
        "origin task id": 140646843088704,
        "origin task name": "GET /invoice",
        "tenant": "äcme",
        "span id": 2**63 + 2,
        "local root span id": 3,
        "trace id": "80000000000000000000000000000001",
        "end_timestamp_ns": 1798181744621552909,
    }


def test_format_2():
    profile = Profile.load(ROOT / "tests/saved/format-2.pprof")

    # As `go tool pprof -raw` prints them.
    types = ("cpu-time", "cpu-samples", "wall-time", "wall-samples")
    assert [profile.total(name) for name in types] == [62575699, 6, 999345553, 110]
    assert len(profile.samples) == 21
    endpoints = profile.endpoints()
    assert {name: (each.count, each.total) for name, each in endpoints.items()} == {
        "GET /price": (2, 141368734),
        "GET /export": (1, 120327807),
        "GET /invoices/{id}": (1, 58326534),
    }
    price = endpoints["GET /price"]
    assert (price.p50, price.p99) == (20589644, 120779090)
    assert [(each.id, each.start, each.duration) for each in price.slowest] == [
        (3386344985562595, 1798950398499043972, 120779090),
        (3386344985562597, 1798950398619871625, 20589644),
    ]
    ready = profile.filter(labels={"loop wait": "true", "request id": price.slowest[0].id})
    assert ready.total("wall-time") == 104305040

    [job] = profile.filter(function="render").samples
    names = [frame.name for frame in job.frames]
    assert names[11:14] == ["invoice", "BaseEventLoop.run_in_executor", "<process pool>"]
    assert job.labels == {
        "process id": "19309",
        "thread id": 140076707765120,
        "thread native id": 19309,
        "thread name": "MainThread",
        "thread state": "running",
        "origin task id": 140076682878720,
        "origin task name": "invoice",
        "origin process id": 19305,
        "request id": 3386344985562594,
        "trace endpoint": "GET /invoices/{id}",
        "end_timestamp_ns": 1798950398496613225,
    }


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    """A folder with one of today's recordings, and a profile with a value in each newer column."""
    folder = tmp_path_factory.mktemp("newer")
    with record() as recording:
        burn_until_sampled()
    recording.profile.save(folder / "recorded.pprof")
    samples = [
        Sample((Frame("wait"),), {"wall-time": 7, "lock-acquire-wait": 7}, {"lock name": "lock"}),
        Sample((Frame("hold"),), {"lock-release-hold": 5}, {"lock name": "lock"}),
        Sample((Frame("fail"),), {"exception-samples": 3}, {"exception type": "KeyError"}),
    ]
    Profile(Header(units={}), samples).save(folder / "written.pprof")
    return folder


@pytest.mark.parametrize("older", OLDER, ids=lambda path: path.stem)
@pytest.mark.parametrize("order", [list, reversed])
def test_it_merges_with_profiles_that_have_more_columns(older, order, newer, tmp_path):
    Profile.load(*order([older, newer])).save(tmp_path / "merged.pprof")
    merged = Profile.load(tmp_path / "merged.pprof")

    for name in ("cpu-time", "wall-time"):
        assert merged.total(name) == Profile.load(older).total(name) + Profile.load(newer).total(
            name
        )
    names = ("lock-acquire-wait", "lock-release-hold", "exception-samples")
    assert [merged.total(name) for name in names] == [7, 5, 3]
    assert merged.filter(function="wait").total("lock-acquire-wait") == 7


@pytest.mark.parametrize("order", [list, reversed])
def test_it_is_compared_with_a_newer_one_by_the_columns_that_both_have(order, newer, command):
    paths = list(order([OLDER[1], newer]))
    assert command("diff", *paths).out.startswith("Total CPU time: ")
    # Its waits were not measured, so it must not seem to have had none.
    refused = command("diff", *paths, "--type", "lock-acquire-wait", status=2)
    assert f"{OLDER[1]}: " in refused.err and "no sample type 'lock-acquire-wait'" in refused.err
