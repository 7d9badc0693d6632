"""The file destination keeps a copy of the open window, for a process that is killed."""

import os
import shutil

import pytest
from processes import started_code, with_jobs
from support import function_names, run_python, wait_until

from ddprof_native import Profile
from ddprof_native._data.pprof import files

pytestmark = pytest.mark.slow

PROGRAM = """
    from ddprof_native import Profiler
    profiler = Profiler(output_prefix="out")
    profiler.start()
    before()
    exec(input())
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """What is left after each of these. They run side by side, as each waits four seconds."""
    endings = {
        "killed": "os.kill(os.getpid(), 9)",
        "finished": "after()",
        "discarded": "profiler.stop(flush=False)",
    }
    found = {name: tmp_path_factory.mktemp(name) for name in [*endings, "earlier"]}
    with (
        started_code(PROGRAM, cwd=found["killed"]) as killed,
        started_code(PROGRAM, cwd=found["finished"]) as finished,
        started_code(PROGRAM, cwd=found["discarded"]) as discarded,
    ):
        for name, process in zip(endings, (killed, finished, discarded), strict=True):
            [partial] = wait_until(lambda name=name: list(found[name].glob("*.partial")))
            if name == "finished":
                shutil.copy(partial, found["earlier"])
            process.communicate(endings[name])
    return found


def test_a_killed_process_leaves_its_window_under_a_name_of_its_own(folders):
    [partial] = folders["killed"].iterdir()
    assert partial.suffix == ".partial"
    profile = Profile.load(folders["killed"])
    assert "before" in function_names(profile)
    assert profile._header.duration_ns > 3.5e9
    assert "before" in run_python("-m", "ddprof_native", "report", folders["killed"]).stdout


def test_a_young_forked_worker_is_saved_sooner(tmp_path):
    source = """
        import glob
        from ddprof_native import Profiler
        Profiler(output_prefix="out").start()
        if pid := os.fork():
            while not glob.glob(f"out.{pid}.*.partial"):
                time.sleep(0.01)
            os.kill(pid, 9)
            os.wait()
        else:
            time.sleep(1e3)
    """
    run_python("-c", with_jobs(source), cwd=tmp_path)
    [partial] = tmp_path.glob("*.partial")
    assert Profile.load(partial)._header.duration_ns < 3.5e9


def test_an_orderly_end_leaves_none(folders):
    assert [path.suffix for path in folders["finished"].iterdir()] == [".pprof"]
    assert not list(folders["discarded"].iterdir())


def test_it_is_not_counted_beside_its_finished_window_but_is_beside_another(folders):
    whole = Profile.load(folders["finished"]).total("wall-time")
    killed = Profile.load(folders["killed"]).total("wall-time")
    [copy] = folders["earlier"].iterdir()
    for paths in (folders["earlier"], folders["finished"]), (copy, copy, folders["finished"]):
        assert Profile.load(*paths).total("wall-time") == whole
    assert Profile.load(*list(folders.values())[:2], copy).total("wall-time") == whole + killed


def test_of_two_for_one_window_the_later_counts(folders, tmp_path):
    """A process leaves two if it changes its user and may then not replace the first."""
    [earlier], [later] = folders["earlier"].iterdir(), folders["finished"].iterdir()
    for first, second in (earlier, later), (later, earlier):
        shutil.copy(first, tmp_path / f"out.1.{0:016}.partial")
        shutil.copy(second, tmp_path / f"out.1.{1:016}.partial")
        assert Profile.load(tmp_path).total("wall-time") == Profile.load(later).total("wall-time")


def test_one_that_is_finished_while_the_folder_is_read(folders, tmp_path, monkeypatch):
    [partial], [finished] = folders["earlier"].iterdir(), folders["finished"].iterdir()
    shutil.copy(partial, tmp_path)
    read = files.read

    def finish_and_read(path):
        if files.is_partial(path):
            shutil.copy(finished, tmp_path)
            os.unlink(path)
        return read(path)

    monkeypatch.setattr(files, "read", finish_and_read)
    assert Profile.load(tmp_path).total("wall-time") == Profile.load(finished).total("wall-time")
