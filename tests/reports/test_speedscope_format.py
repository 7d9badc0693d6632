"""Holds the speedscope report to the fields and types of that program's file-format-spec.ts."""

import json

import pytest
from pages import SHOP, profile_of

from ddprof_native import Frame, Sample
from ddprof_native.reports import SpeedscopeReport

UNITS = {"none", "nanoseconds", "microseconds", "milliseconds", "seconds", "bytes"}
FOREIGN = [Sample((), {"n": 1}, {}), Sample((Frame(""),), {"n": 2}, {})]


def shape(value):
    return {key: type(content) for key, content in value.items()}


@pytest.mark.parametrize(
    ("profile", "sample_type"),
    [(SHOP, "wall-time"), (profile_of([]), None), (profile_of(FOREIGN, {"n": "count"}), None)],
)
def test_the_file_has_what_the_importer_needs(profile, sample_type, tmp_path):
    profile.replay(report := SpeedscopeReport(sample_type))
    report.export(tmp_path / "out")
    file = json.loads((tmp_path / "out").read_text())

    assert file.pop("$schema") == "https://www.speedscope.app/file-format-schema.json"
    assert shape(file) == {
        "exporter": str,
        "name": str,
        "activeProfileIndex": int,
        "shared": dict,
        "profiles": list,
    }
    assert file["activeProfileIndex"] in range(len(file["profiles"]))
    frames = file["shared"]["frames"]
    for frame in frames:
        assert (
            {("name", str)}
            <= shape(frame).items()
            <= {"name": str, "file": str, "line": int}.items()
        )
    for each in file["profiles"]:
        assert each.pop("type") == "sampled"
        assert each.pop("unit") in UNITS
        assert shape(each) == {
            "name": str,
            "startValue": int,
            "endValue": int,
            "samples": list,
            "weights": list,
        }
        for stack, weight in zip(each["samples"], each["weights"], strict=True):
            assert weight > 0
            assert set(stack) <= set(range(len(frames)))
