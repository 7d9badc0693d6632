"""A profile that any release wrote still opens, whole. The files in saved/ are never rewritten."""

from support import ROOT

from ddprof_native import Frame, Profile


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
