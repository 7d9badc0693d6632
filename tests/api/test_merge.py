"""Several files make one profile: folders, processes, and the live heap's snapshots."""

import itertools
import sys

import pytest
from pages import TIMES, sample
from reporting import section, text_of

from ddprof_native import Frame, Profile, Sample
from ddprof_native._data.model import Header
from ddprof_native._data.pprof import files

MEMORY = {"alloc-space": "bytes", "heap-space": "bytes", "heap-live-samples": "count"}


def window(path, start, live, *comments):
    header = Header(units=MEMORY, start_ns=start, duration_ns=10, comments=comments)
    values = {"alloc-space": 1000, "heap-space": live, "heap-live-samples": live}
    Profile(header, [Sample((Frame("keep"),), values, {})]).save(path)
    return path


def test_the_live_heap_is_the_last_window_of_each_process_in_any_order_of_files(tmp_path):
    paths = [
        window(tmp_path / "a1", 10, 400, "heap_id=1"),
        window(tmp_path / "a2", 20, 200, "heap_id=1"),
        window(tmp_path / "a3", 30, 1, "heap_id=1"),
        window(tmp_path / "b1", 10, 20, "heap_id=2"),
    ]
    for order in itertools.permutations(paths):
        merged = Profile.load(*order)
        assert [merged.total(name) for name in MEMORY] == [4000, 21, 21]


def test_a_merge_of_some_windows_merges_again_with_a_later_one(tmp_path):
    early = [window(tmp_path / f"{n}", 10 * n, 100, "heap_id=1") for n in (1, 2)]
    Profile.load(*early).save(tmp_path / "early")
    late = window(tmp_path / "3", 30, 7, "heap_id=1")
    assert Profile.load(late, tmp_path / "early").total("heap-space") == 7


def test_files_that_name_no_process_go_by_their_own_names_or_else_add_up(tmp_path):
    names = ["dd.7.1.pprof", "dd.7.2.pprof", "dd.8.1.pprof", "one.pprof", "two.pprof"]
    for index, name in enumerate(names):
        window(tmp_path / name, 10 + index, 10**index)
    assert Profile.load(tmp_path).total("heap-space") == 11110


def test_counts_of_losses_add_up(tmp_path):
    paths = [window(tmp_path / name, 1, 1, "lost_stacks=3", "a note") for name in "ab"]
    assert Profile.load(*paths)._header.comments == ("a note", "lost_stacks=6")


def test_processes_share_no_thread_and_no_gil_even_with_one_pid(tmp_path):
    for name, samples in {
        "1:aa": [sample("wait", 0, 9, "gil-wait"), sample("near", 0, 4, thread="pool_0")],
        "1:bb": [sample("far", 0, 9, thread="pool_0")],
    }.items():
        header = Header(units=TIMES, comments=(f"process={name}",))
        Profile(header, samples).save(tmp_path / f"{name}.pprof")
    Profile.load(tmp_path).save(tmp_path / "merged")
    text = text_of(Profile.load(tmp_path / "merged"))
    assert text.startswith("Profile of 3 threads in 2 processes")
    assert section(text, "GIL waits")[1].startswith("4.0 ms 44.4% behind pool_0 (pid 1) in near")
    assert "far" not in " ".join(section(text, "GIL waits"))


def test_a_folder_gives_its_profiles_and_nothing_else(tmp_path):
    for name in "a.pprof", "b.pb.gz", "c.PROF", ".hidden.pprof":
        window(tmp_path / name, 1, 1)
    (tmp_path / "a.info.json").write_text("{}")
    (tmp_path / "older.pprof").mkdir()
    assert Profile.load(tmp_path).total("alloc-space") == 3000


def test_without_zstd_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    (tmp_path / "dd").write_bytes(files._zstd().compress(b"x"))
    for name in "compression.zstd", "backports.zstd":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match=r"dd: .*ddprof-native\[zstd\]"):
        Profile.load(tmp_path / "dd")
