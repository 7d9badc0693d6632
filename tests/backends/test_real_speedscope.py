"""speedscope's own importer reads our reports, and our pprof files."""

import json
from collections import Counter
from pathlib import Path

import pytest
from exported import names_of, serve
from pages import MS, profile_of, sample
from parts import PARTS
from support import run

from ddprof_native import Frame, Profile, Profiler

SCRIPT = Path(__file__).parent / "speedscope/import.cjs"
UNITS = {"cpu-time": "nanoseconds", "wall-time": "nanoseconds", "alloc-space": "bytes"}


def imported(path):
    """Its profiles, or None if it does not know the format."""
    return json.loads(
        run("node", SCRIPT, PARTS / "speedscope/node_modules/speedscope", path).stdout
    )


def by_stack(profiles):
    sums = Counter()
    for profile in profiles:
        for names, weight in profile["samples"]:
            sums[tuple(names)] += weight
    return sums


def expected_by_stack(path, sample_type):
    sums = Counter()
    for each in Profile.load(path).samples:
        sums[names_of(each)] += each.values[sample_type]
    assert sums.total() > 0
    return +sums


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speedscope")
    settings = {"rate": 1000, "memory": True, "memory_interval": "64KiB", "upload_interval": 1800}
    with Profiler(output_prefix=folder / "recorded", **settings) as profiler:
        serve(profiler)
    [path] = folder.glob("recorded.*.pprof")
    return path


@pytest.mark.parametrize("sample_type", UNITS)
def test_a_report_has_the_files_value_for_every_stack(sample_type, recorded, command):
    command("report", recorded, "--type", sample_type, "-o", "report.json")
    profiles = imported("report.json")
    assert by_stack(profiles) == expected_by_stack(recorded, sample_type)
    assert {profile["unit"] for profile in profiles} == {UNITS[sample_type]}
    assert "MainThread" in {profile["name"] for profile in profiles}


def test_collapsed_stacks_have_the_files_total(recorded, command):
    command("report", recorded, "--type", "wall-time", "-o", "report.collapsed")
    [profile] = imported("report.collapsed")
    assert profile["total"] == Profile.load(recorded).total("wall-time")


def test_the_pprof_file_itself_opens_at_its_cpu_time(recorded):
    [profile] = imported(recorded)
    assert by_stack([profile]) == expected_by_stack(recorded, "cpu-time")
    assert profile["unit"] == "nanoseconds"


def test_samples_keep_their_order_and_any_name(command):
    odd = 'größe "\\;\n\U0001f525'
    samples = [sample("main b", 3, 4), sample((Frame(odd),), 1, 3), sample("main a", 0, 1)]
    profile_of(samples).save("in.pprof")
    command("report", "in.pprof", "-o", "report.json")
    [profile] = imported("report.json")
    assert profile["samples"] == [[["main", "a"], MS], [[odd], 2 * MS], [["main", "b"], MS]]


def test_a_report_of_no_samples_opens(command):
    profile_of([]).save("in.pprof")
    command("report", "in.pprof", "-o", "report.json")
    assert [(each["name"], each["total"]) for each in imported("report.json")] == [
        ("no samples", 0)
    ]
