"""`go tool pprof` is the format's reference reader: it must open our files and agree with us."""

import re

import pytest
from oracles.go_pprof import GO, go_total
from pages import profile_of, sample
from reporting import collapsed_stacks, section, speedscope_profiles
from support import ROOT, burn, program, run, run_python

from ddprof_native import Profile
from ddprof_native.reports._units import duration

WORKLOAD = """
    import asyncio
    def größe():
        burn(0.1)
    async def main():
        await asyncio.create_task(asyncio.to_thread(größe), name="request")
        burn(0.1)
    asyncio.run(main())
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("pprof") / "recorded.pprof"
    run_python("-m", "ddprof_native", "run", "-o", path, "-c", program(WORKLOAD))
    return path


@pytest.mark.parametrize("sample_type", ["cpu-time", "wall-time", "cpu-samples", "wall-samples"])
def test_totals_agree(sample_type, recorded):
    assert go_total(sample_type, recorded) == Profile.load(recorded).total(sample_type) > 0


def test_functions_and_labels_agree(recorded):
    profile = Profile.load(recorded)
    by_function = profile.filter(function="größe").total("cpu-time")
    by_origin = profile.filter(labels={"origin task name": "request"}).total("cpu-time")
    assert go_total("cpu-time", "-focus=^größe$", recorded) == by_function > 0
    assert go_total("cpu-time", "-tagfocus=origin task name=request", recorded) == by_origin > 0


def test_pprof_shows_cpu_time_by_default(recorded):
    assert "Type: cpu-time" in run(GO, "tool", "pprof", "-top", recorded, timeout=900).stdout


def test_a_saved_profile_merges_with_a_recorded_one(recorded, ddprof, tmp_path):
    burn()
    ddprof.stop().save(saved := tmp_path / "saved.pprof")
    ours = Profile.load(recorded, saved).total("wall-time")
    assert go_total("wall-time", recorded, saved) == ours


def test_we_read_what_pprof_writes(recorded, tmp_path):
    path = tmp_path / "rewritten.pprof"
    run(GO, "tool", "pprof", "-symbolize=none", "-proto", f"-output={path}", recorded, timeout=900)
    theirs, ours = (Profile.load(p).filter(function="größe") for p in (path, recorded))
    assert theirs.total("cpu-time") == ours.total("cpu-time") > 0


@pytest.mark.parametrize("sample_type", ["cpu-time", "wall-time"])
def test_every_report_of_a_recording_has_pprofs_total(sample_type, recorded, command):
    def output(name, *more):
        return command("report", recorded, "--type", sample_type, "--format", name, *more).out

    total = go_total(sample_type, recorded)
    assert collapsed_stacks(output("collapsed")).total() == total
    profiles = speedscope_profiles(output("speedscope"))
    assert sum(weight for _, samples in profiles for _, weight in samples) == total
    assert f" time: {duration(total)}" in output("text")
    output("pprof", "-o", "merged.pprof")
    assert go_total(sample_type, "merged.pprof") == total


def test_pprof_shows_the_markers_of_a_saved_profile(tmp_path):
    profile_of([sample("main <GC>", 0, 1)]).save(path := tmp_path / "saved.pprof")
    assert "<GC>" in run(GO, "tool", "pprof", "-top", path, timeout=900).stdout


def test_a_profile_that_go_wrote_opens(command):
    run(GO, "run", ROOT / "tests/apps/profiled.go", timeout=900)
    stacks = collapsed_stacks(command("report", "heap.pb.gz", "--format", "collapsed").out)
    assert stacks.total() == go_total("inuse_space", "heap.pb.gz")
    assert 8 << 20 <= stacks["runtime.main", "main.main", "main.keep"] < 9 << 20
    hottest = section(command("report", "heap.pb.gz").out, "Hottest functions")[1]
    assert re.fullmatch(r"8.0 MiB .* main.keep \S*profiled.go(:13)?", hottest)
