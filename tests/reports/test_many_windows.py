"""Reports over several files: earlier live heaps, several processes, and a diff's verdict."""

import itertools
import json
import re
from pathlib import Path

import pytest
from pages import TIMES, profile_of, sample
from reporting import section, text_of

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header
from ddprof_native._data.pprof import reader

MEMORY = {"alloc-space": "bytes", "heap-space": "bytes"}


def window(folder, number):
    """It has a block that was allocated in it, and one that is older."""
    header = Header(
        units=MEMORY, start_ns=number, comments=("heap_id=1",), label_units={"size": "bytes"}
    )
    fresh = Sample((Frame(f"fresh {number}"),), {"alloc-space": 5, "heap-space": 5}, {})
    old = Sample((Frame(f"old {number}"),), {"alloc-space": 0, "heap-space": 70}, {"size": number})
    Profile(header, [old, fresh]).save(path := folder / str(number))
    return path


def test_an_earlier_live_heap_is_never_decoded(tmp_path, monkeypatch):
    decode, decoded = reader._Resolver.stacks, []

    def note(*arguments):
        stacks = decode(*arguments)
        decoded.extend(stack[0].name for stack in stacks)
        return stacks

    monkeypatch.setattr(reader._Resolver, "stacks", note)
    for order in itertools.permutations([window(tmp_path, number) for number in (1, 2, 3)]):
        decoded.clear()
        merged = Profile.load(*order)
        alive = {s.frames[0].name: (s.values["heap-space"], s.labels) for s in merged.samples}
        assert alive == {
            "fresh 1": (0, {}),
            "fresh 2": (0, {}),
            "fresh 3": (5, {}),
            "old 3": (70, {"size": 3}),
        }
        assert sorted(decoded) == sorted(alive)
        assert merged._header.label_units == {"size": "bytes"}


def test_damage_that_is_found_late_names_its_own_file(tmp_path):
    # One sample type, and a sample at a location that is not defined.
    (tmp_path / "bad").write_bytes(bytes.fromhex("0a020801 120408071001 3200 320a") + b"heap-space")
    Profile(Header(units={"heap-space": ""}), []).save(tmp_path / "good")
    with pytest.raises(ValueError, match=rf"^{tmp_path}/bad: not a .*location 7 is missing"):
        Profile.load(tmp_path / "bad", tmp_path / "good")


def test_a_family_of_threads_says_which_processes_it_is_in(tmp_path):
    for pid, names in {1: ["MainThread", "pool_1", "pool_2"], 2: ["MainThread"]}.items():
        samples = [sample("work", 0, 9, thread=name) for name in names]
        Profile(Header(units=TIMES, comments=(f"process={pid}:a",)), samples).save(
            tmp_path / f"{pid}.pprof"
        )
    rows = section(text_of(Profile.load(tmp_path), top=1), "Threads")[1:]
    assert {row.rpartition("- ")[2] for row in rows} == {
        "MainThread (2 threads in 2 processes)",
        "pool_* (2 threads of pid 1)",
    }


def test_the_page_of_a_diff_leads_with_the_total_that_is_judged(command):
    for name, (thread, task) in {"base": (500, 500), "new": (400, 900)}.items():
        profile_of([sample("a", 0, thread), sample("b", 0, task, "awaiting")]).save(name)
    words = ("diff", "base", "new", "--type", "wall", "--fail-above", "10", "-o", "diff.html")
    assert "1.00 s to 1.30 s (+30.0%)" in command(*words, status=1).err
    about = json.loads(re.search(r'"about":(".*?")', Path("diff.html").read_text())[1])
    assert about.startswith("Total wall time: 1.00 s → 1.30 s (+30.0%), of threads and awaiting")


def test_growth_that_fails_is_never_rounded_to_the_limit(command):
    profile_of([sample("a", 0, 10000)]).save("base")
    profile_of([sample("a", 0, 11001)]).save("new")
    verdict = command("diff", "base", "new", "--fail-above", "10", status=1).err
    assert verdict.endswith("(+10.01%), above the limit of +10%\n")
