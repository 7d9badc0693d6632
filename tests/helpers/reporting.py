"""Runs `report` and `diff` in this process, and reads what they write."""

import json
import re
import sys
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from ddprof_native._commands import main, report_io
from ddprof_native.reports import TextReport

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3}


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Runs in a scratch folder. `status=None` accepts any."""
    monkeypatch.chdir(tmp_path)
    # However slow the machine, no line of progress joins the output.
    monkeypatch.setattr(report_io, "time", SimpleNamespace(monotonic=lambda: 0))

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["ddprof-native", *map(str, words)])
        capfd.readouterr()
        try:
            code = main.main()
        except SystemExit as exit:
            code = exit.code
        result = Result(code, *capfd.readouterr())
        assert status in (None, code), result
        return result

    return run


def text_of(profile, *arguments, **options):
    profile.replay(report := TextReport(*arguments, **options))
    return str(report)


def section(text, title):
    """The lines under a title, with single spaces."""
    [block] = [block for block in text.split("\n\n") if block.startswith(title)]
    return [" ".join(line.split()) for line in block.splitlines()[1:]]


def durations(line):
    """Those in a line of a report, in nanoseconds."""
    found = re.findall(r"(?<!\S)(?:([\d,.]+) ([mu]?s)|0)(?![\w.])", line)
    return [float(number.replace(",", "")) * UNITS[unit] if unit else 0 for number, unit in found]


def collapsed_stacks(text):
    """By tuple of the frames' names."""
    sums = Counter()
    for line in text.splitlines():
        frames, _, value = line.rpartition(" ")
        sums[tuple(frame.partition(" (")[0] for frame in frames.split(";"))] += int(value)
    return sums


def speedscope_profiles(text):
    """Each profile's name, with its stacks of names and their weights in order."""
    file = json.loads(text)
    names = [frame["name"] for frame in file["shared"]["frames"]]
    profiles = []
    for each in file["profiles"]:
        assert each["endValue"] - each["startValue"] == sum(each["weights"])
        stacks = [tuple(names[index] for index in stack) for stack in each["samples"]]
        profiles.append((each["name"], list(zip(stacks, each["weights"], strict=True))))
    return profiles
