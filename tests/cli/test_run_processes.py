"""`ddprof-native run` and the program's other processes, and programs that are killed."""

import ctypes
import os
import signal
import sys
from pathlib import Path

import pytest
from processes import JOBS, started, with_jobs
from support import IS_SANITIZED, TIMEOUT, function_names, messages, run, run_python, wait_until

from ddprof_native import Profile

RUN = ("-m", "ddprof_native", "run")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_app(source, **options):
    Path("app.py").write_text(with_jobs(source))
    return run_python(*RUN, "app.py", **options)


def jobs_in(path):
    return function_names(Profile.load(path)) & JOBS


def files_in_next_command(stderr):
    """As a shell would expand them."""
    words = stderr.splitlines()[-1].partition(" report ")[2].partition(" --format")[0]
    return run("sh", "-c", f"printf '%s\\n' {words}").stdout.splitlines()


@pytest.mark.interpreter
def test_every_kind_of_child_writes_its_own_file():
    result = run_app("""
        import multiprocessing, subprocess
        from concurrent.futures import ProcessPoolExecutor
        def work(*_):
            in_child()
            print(os.getpid(), flush=True)
        if sys.argv[1:] == ["child"]:
            work()
        elif __name__ == "__main__":
            before()
            for leave in (sys.exit, os._exit):
                if os.fork() == 0:
                    work()
                    leave(0)
                assert os.wait()[1] == 0
            subprocess.run([sys.executable, "-I", __file__, "child"], cwd="/", check=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                pool.submit(work).result()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(work)
            worker = multiprocessing.get_context("forkserver").Process(target=work)
            worker.start()
            worker.join()
            after()
    """)
    files = [f"profile.{pid}.pprof" for pid in result.stdout.split()]
    assert len(files) == 6
    assert [jobs_in(file) for file in files] == [{"in_child"}] * 6
    assert jobs_in("profile.pprof") == {"before", "after"}
    assert (result.stderr.count("Wrote "), messages(result.stderr)) == (1, [])
    assert "Warning" not in result.stderr
    # The one more is the fork server's.
    listed = files_in_next_command(result.stderr)
    assert (len(listed), set(listed) >= {"profile.pprof", *files}) == (8, True)


def test_an_exec_adds_a_file_and_the_summary_leaves_out_those_of_earlier_runs():
    for stale in ("profile.1.pprof", "profile.old.pprof"):
        Path(stale).write_text("not even a profile")
    result = run_app("""
        from ddprof_native import Profile
        turn = len(sys.argv)
        job = [before, in_child, after][turn - 1]
        mine = ["profile.pprof", f"profile.{os.getpid()}.pprof", None][turn - 1]
        job()
        if mine:
            while not (os.path.exists(mine) and Profile.load(mine).filter(function="burn").samples):
                job()
            os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
        print(os.getpid())
    """)
    pid = int(result.stdout)
    files = ["profile.pprof", f"profile.{pid}.pprof", f"profile.{pid}.2.pprof"]
    assert list(map(jobs_in, files)) == [{"before"}, {"in_child"}, {"after"}]
    assert sorted(files_in_next_command(result.stderr)) == sorted(files)
    assert Path("profile.1.pprof").read_text() == "not even a profile"


def test_no_placeholder_for_the_output_comes_and_goes():
    """A reader that waits for the file would load it. Polling would miss it; the kernel cannot."""
    libc, deletions = ctypes.CDLL(None), 0x200
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), b".", deletions) >= 0
        run_python(*RUN, "-o", "out.pprof", "-c", "import os; os.mkdir('mine'); os.rmdir('mine')")
        deleted = events.read(1 << 16)
    assert b"mine" in deleted
    assert b"out.pprof" not in deleted


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSEGV], ids=lambda death: death.name)
def test_a_program_that_dies_in_c_with_the_gil_leaves_its_profile(death):
    source = """
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def stuck():
            ctypes.PyDLL(None).pause()
        before()
        stuck()
    """

    def shows_stuck():
        return os.path.exists("out") and "stuck" in function_names(Profile.load("out"))

    if death == signal.SIGSEGV and IS_SANITIZED:
        pytest.skip("AddressSanitizer takes the signal")
    with started(sys.executable, *RUN, "-o", "out", "-c", with_jobs(source)) as process:
        wait_until(shows_stuck)
        process.send_signal(death)
        assert process.wait(TIMEOUT) == -death
    assert shows_stuck()
    assert jobs_in("out") == {"before"}


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os._exit(4)", 4), ("os.kill(os.getpid(), 15); time.sleep(999)", -signal.SIGTERM)],
    ids=["os._exit", "SIGTERM"],
)
def test_these_endings_lose_nothing(ending, status):
    source = f"""
        import ddprof_native
        with ddprof_native.Profiler(output_prefix="theirs"):  # must leave SIGTERM to us
            burn(0.3)
        print(time.time_ns(), flush=True)
        {ending}
    """
    ended_ns = int(run_app(source, status=status).stdout)
    header = Profile.load("profile.pprof")._header
    assert header.start_ns + header.duration_ns >= ended_ns - 100_000  # two clocks' readings


def test_memory_is_sampled_in_children_too_and_the_heap_counts_once_however_many_checkpoints():
    source = """
        from ddprof_native import Profile
        def keep(): return bytes(20 << 20)
        def drop(): bytes(30 << 20)
        path = "profile.pprof" if os.fork() else f"profile.{os.getpid()}.pprof"
        kept = keep()
        drop()
        checkpoints = set()
        while len(checkpoints) < 3:
            if os.path.exists(path) and Profile.load(path).filter(function="keep").samples:
                checkpoints.add(Profile.load(path)._header.duration_ns)
        if path == "profile.pprof":
            os.wait()
    """
    run_python(*RUN, "--memory", "-c", with_jobs(source))
    profiles = [Profile.load(path) for path in Path().glob("*.pprof")]
    assert len(profiles) == 2
    for profile in profiles:
        mebibytes = [
            round(profile.filter(function=function).total(kind) / 2**20)
            for function in ("keep", "drop")
            for kind in ("alloc-space", "heap-space")
        ]
        assert mebibytes == [20, 20, 30, 0]


def test_a_folder_that_has_gone_is_reported_and_the_status_stays_the_programs():
    Path("out").mkdir()
    source = "import os; os.rename('out', 'moved'); raise SystemExit(3)"
    result = run_python(*RUN, "-o", "out/a.pprof", "-c", source, status=3)
    assert "No such file" in messages(result.stderr)[-1]
    assert "Traceback" not in result.stderr
    assert "Wrote" not in result.stderr
