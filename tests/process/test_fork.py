"""Forks of every kind, in programs that the environment switch profiles."""

import os

import pytest
from processes import jobs_by_process, switched_on, with_jobs
from support import ROOT, run_python, silent_agent, wait_until

# Far beyond TIMEOUT, so that whatever waits for an upload fails the test as a hang.
FOR_EVER = "1h"


@pytest.fixture
def run(ddprof_agent):
    def run(source, *options, url=ddprof_agent.url, **settings):
        result = run_python(*options, "-c", with_jobs(source), env=switched_on(url, **settings))
        assert result.stderr == ""
        return result.stdout.split()

    return run


@pytest.mark.interpreter
def test_a_child_has_only_its_own_samples_threads_and_identity(run, ddprof_agent):
    parent, child = run(
        """
        import threading
        threading.Thread(target=threading.Event().wait, name="of the parent", daemon=True).start()
        before()
        if pid := os.fork():
            assert os.wait()[1] == 0
            after()
            print(os.getpid(), pid)
        else:
            in_child()
        """,
        "-Wignore::DeprecationWarning",
    )
    assert jobs_by_process(ddprof_agent) == {
        int(parent): {"before", "after"},
        int(child): {"in_child"},
    }
    of_child, of_parent = ddprof_agent.uploads
    assert of_child.tags["runtime-id"] != of_parent.tags["runtime-id"]
    assert of_child.profile.filter(function="in_child").total("cpu-time") > 0
    labels = [s.labels for s in of_child.profile.samples if "thread name" in s.labels]
    threads = {(each["thread name"], each["thread native id"]) for each in labels}
    assert threads == {("MainThread", int(child))}


@pytest.mark.interpreter
def test_a_fork_from_another_thread_is_profiled_and_ends_with_that_thread(run, ddprof_agent):
    run(
        """
        import threading, warnings
        def fork(generations):
            if os.fork():
                assert os.wait()[1] == 0
                return
            in_child()
            if generations > 1:
                warnings.simplefilter("always")  # this process has only one thread
                fork(generations - 1)
        threading.Thread(target=fork, args=(2,)).start()
        """,
        "-Wignore::DeprecationWarning",
    )
    assert list(jobs_by_process(ddprof_agent).values()) == [{"in_child"}, {"in_child"}, set()]


@pytest.mark.interpreter
def test_a_job_that_forks_leaves_its_origin_behind_and_the_child_links_its_own(run, ddprof_agent):
    run(
        """
        import asyncio, atexit
        from concurrent.futures import ThreadPoolExecutor
        async def offload(job, name):
            asyncio.current_task().set_name(name)
            await asyncio.wrap_future(ThreadPoolExecutor(1).submit(job))
        def fork():
            if os.fork():
                return os.wait()
            after()
            asyncio.run(offload(in_child, "of the child"))
            atexit._run_exitfuncs()
            os._exit(0)
        asyncio.run(offload(fork, "of the parent"))
        """,
        "-Wignore::DeprecationWarning",
    )
    profile = ddprof_agent.uploads[0].profile
    for job, origin in (("after", None), ("in_child", "of the child")):
        samples = profile.filter(function=job).samples
        assert {sample.labels.get("origin task name") for sample in samples} == {origin}


def test_a_child_numbers_its_files_from_one(tmp_path):
    source = """
        from ddprof_native import Profiler
        with Profiler(output_prefix="out") as profiler:
            profiler.flush()
            if pid := os.fork():
                assert os.wait()[1] == 0
                print(os.getpid(), pid)
            else:
                assert profiler.stats()["uploads_ok"] == 0
                profiler.flush()
                assert profiler.stats()["uploads_ok"] == 1
    """
    pids = run_python("-c", with_jobs(source), cwd=tmp_path).stdout.split()
    assert set(os.listdir(tmp_path)) == {f"out.{pid}.{n}.pprof" for pid in pids for n in (1, 2)}


@pytest.mark.parametrize("in_hook", [False, True])
def test_a_child_can_start_a_profiler_in_place_of_the_inherited_one(in_hook, run, ddprof_agent):
    run(f"""
        from ddprof_native import Profiler
        Profiler(service="parent").start()
        start = Profiler(service="child").start
        if {in_hook}:
            os.register_at_fork(after_in_child=start)
        if os.fork():
            assert os.wait()[1] == 0
        elif not {in_hook}:
            start()
    """)
    assert [upload.tags["service"] for upload in ddprof_agent.uploads] == ["child", "parent"]


def test_a_profiler_that_was_stopped_stays_stopped_in_a_child(run, ddprof_agent):
    threads = run("""
        from ddprof_native import Profiler
        profiler = Profiler()
        profiler.start()
        os.register_at_fork(after_in_child=lambda: profiler.stop(flush=False))
        for _ in range(2):
            if os.fork() == 0:
                sys.exit(print(len(os.listdir("/proc/self/task"))))
            assert os.wait()[1] == 0
            profiler.stop(flush=False)
    """)
    assert (threads, ddprof_agent.uploads) == (["1", "1"], [])


def test_a_recording_goes_on_in_the_parent_alone():
    source = """
        from ddprof_native import ProfilerError, record
        with record() as recording:
            if pid := os.fork():
                assert os.wait()[1] == 0
                after()
            else:
                assert len(os.listdir("/proc/self/task")) == 1
        try:
            assert recording.profile.filter(function="after").samples
        except ProfilerError as error:
            print(pid, error)
    """
    result = run_python("-c", with_jobs(source))
    assert result.stdout.startswith("0 the recording belongs to the process that started it")


@pytest.mark.interpreter
@pytest.mark.parametrize("action", ["always", "error"])
def test_a_single_threaded_program_is_not_warned_of_threads(action, run):
    run(
        """
        os.register_at_fork(after_in_parent=lambda: [str(n) for n in range(9)])  # as logging does
        for _ in range(20):
            if os.fork() == 0:
                if os.fork() == 0:
                    os._exit(0)
                os._exit(os.wait()[1])
            assert os.wait()[1] == 0
            assert len(os.listdir("/proc/self/task")) == 4
        """,
        f"-W{action}",
    )


@pytest.mark.interpreter
def test_what_a_signal_handler_raises_in_a_new_child_is_not_swallowed(run):
    statuses = run("""
        import signal
        from ddprof_native._runtime import process
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
        process._restart_run = lambda: os.kill(os.getpid(), signal.SIGUSR1)
        if os.fork():
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        else:
            in_child()
    """)
    assert statuses == ["7"]


def test_forks_wait_neither_for_a_silent_agent_nor_for_a_flush(run):
    with silent_agent() as url:
        run(
            """
            import ctypes, threading
            from ddprof_native import Profiler
            from processes import held_by_process
            profiler = Profiler()
            profiler.start()
            idle = held_by_process()[1]
            for call in (profiler.flush, profiler.stop):
                threading.Thread(target=call, daemon=True).start()
                while held_by_process()[1] <= idle + 1:
                    time.sleep(0.001)
                for _ in range(10):
                    if os.fork() == 0:
                        profiler.stop(flush=False)
                        os._exit(0)
                    assert os.wait()[1] == 0
            ctypes.CDLL(None)._exit(0)  # os._exit() would wait for the stop
            """,
            "-Wignore::DeprecationWarning",
            url=url,
            upload_timeout=FOR_EVER,
        )


@pytest.mark.parametrize("threads", [1, 3])
def test_forking_without_a_break_does_not_starve_uploads(threads, run):
    run(
        f"""
        import threading
        from ddprof_native import Profiler
        profiler = Profiler(upload_interval="50ms")
        profiler.start()
        def fork():
            while profiler.stats()["uploads_ok"] < 3:
                if (pid := os.fork()) == 0:
                    os._exit(0)
                os.waitpid(pid, 0)
        for _ in range({threads - 1}):
            threading.Thread(target=fork).start()
        fork()
        """,
        "-Wignore::DeprecationWarning",
    )


@pytest.mark.slow
def test_no_child_dies_of_a_fork_that_meets_another_fork_restarting_our_threads(run):
    run(
        """
        import threading
        from ddprof_native import Profiler
        Profiler().start()
        def fork():
            for _ in range(1000):
                if (pid := os.fork()) == 0:
                    os._exit(0)
                assert os.waitpid(pid, 0)[1] == 0
        for _ in range(2):
            threading.Thread(target=fork).start()
        fork()
        """,
        "-Wignore::DeprecationWarning",
    )


def test_a_fork_hook_can_flush(run, ddprof_agent):
    source = """
        os.register_at_fork(before=lambda: profiler.flush())  # so it runs once ours has paused
        from ddprof_native import Profiler
        profiler = Profiler(agent_url=sys.argv[1], upload_timeout="1h")
        profiler.start()
        if os.fork():
            os.wait()
        profiler.stop(flush=False)
        os._exit(0)
    """
    run_python("-c", with_jobs(source), ddprof_agent.url)
    assert len(ddprof_agent.uploads) == 1


@pytest.mark.interpreter
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_workers_flush_as_they_end(method, ddprof_agent, tmp_path):
    (script := tmp_path / "app.py").write_text(
        with_jobs(f"""
            import multiprocessing, threading
            from concurrent.futures import ProcessPoolExecutor
            def leave_a_thread():
                def outlive_main():
                    threading.main_thread().join()
                    after()
                threading.Thread(target=outlive_main).start()
            def job():
                in_child()
                return os.getpid()
            if __name__ == "__main__":
                context = multiprocessing.get_context({method!r})
                before()
                process = context.Process(target=leave_a_thread)
                process.start()
                process.join()
                with ProcessPoolExecutor(1, context) as pool:
                    print(os.getpid(), process.pid, pool.submit(job).result())
        """)
    )
    result = run_python(script, env=switched_on(ddprof_agent.url))
    found = jobs_by_process(ddprof_agent)
    jobs = [found[int(pid)] for pid in result.stdout.split()]
    assert (jobs, result.stderr) == ([{"before"}, {"after"}, {"in_child"}], "")


@pytest.mark.interpreter
def test_no_thread_starts_between_fork_and_exec(run, ddprof_agent):
    output = run("""
        import subprocess
        def count_threads():
            os.write(1, b"%d " % len(os.listdir("/proc/self/task")))
        for options in ({}, {"preexec_fn": count_threads}, {"user": os.getuid()}):
            subprocess.run(["ls", "/proc/self/fd"], check=True, close_fds=False, **options)
        after()
    """)
    assert "".join(output) == "0123" + "1" + "0123" * 2
    assert list(jobs_by_process(ddprof_agent).values()) == [{"after"}]


@pytest.mark.interpreter
@pytest.mark.parametrize("tells_python", [False, True])
def test_a_fork_from_c_is_profiled(tells_python, run, ddprof_agent):
    [child] = run(f"""
        import ctypes, gc, threading
        gc.disable()  # without a GIL, a collection after PyOS_BeforeFork() waits for itself
        parked = threading.Thread(target=time.sleep, args=(1e3,), daemon=True)
        parked.start()
        while sys._current_frames()[parked.ident].f_code.co_name != "run":
            time.sleep(0.001)  # the child must not inherit a thread that waits for the GIL
        before()
        if {tells_python}:
            ctypes.pythonapi.PyOS_BeforeFork()
        if pid := ctypes.PyDLL(None).fork():
            if {tells_python}:
                ctypes.pythonapi.PyOS_AfterFork_Parent()
            assert os.wait()[1] == 0
            after()
            print(pid)
        else:
            if {tells_python}:
                ctypes.pythonapi.PyOS_AfterFork_Child()
            in_child()
    """)
    assert list(jobs_by_process(ddprof_agent).values()) == [{"in_child"}, {"before", "after"}]
    profile = ddprof_agent.uploads[0].profile
    assert profile.filter(function="in_child").total("cpu-time") > 0
    assert {s.labels.get("thread native id") for s in profile.samples} - {None} == {int(child)}


def test_a_daemon_that_closes_every_descriptor_is_profiled(run, ddprof_agent, tmp_path):
    run(f"""
        for _ in range(2):
            if os.fork():
                os._exit(0)
            os.setsid()
        os.closerange(0, 4096)
        logs = [open("{tmp_path}/log", "a", buffering=1) for _ in range(8)]
        in_child()
        for log in logs:
            print("mine", file=log)
    """)
    wait_until(lambda: {"in_child"} in jobs_by_process(ddprof_agent).values())
    assert list(filter(None, jobs_by_process(ddprof_agent).values())) == [{"in_child"}]
    assert (tmp_path / "log").read_text() == "mine\n" * 8


@pytest.mark.interpreter
def test_a_fork_at_any_depth_of_recursion_is_profiled_and_quiet(run, ddprof_agent):
    """`down` finds the deepest call from which a fork works at all, as it would without us."""
    children = run("""
        def down(more):
            if more:
                return down(more - 1)
            pid = os.fork()
            for _ in "0123456789":  # lets pending calls run, and needs no recursion itself
                pass
            return pid
        parent, forked = os.getpid(), 0
        for depth in range(sys.getrecursionlimit(), 0, -1):
            try:
                pid = down(depth)
            except RecursionError:
                assert os.getpid() == parent
                continue
            if pid == 0:
                in_child()
                os._exit(0)
            assert os.wait()[1] == 0
            print(pid, flush=True)
            if (forked := forked + 1) == 6:
                break
    """)
    found = jobs_by_process(ddprof_agent)
    assert [found[int(pid)] for pid in children] == [{"in_child"}] * 6


@pytest.mark.interpreter
def test_no_error_in_the_restart_reaches_the_child(ddprof_agent):
    source = """
        from ddprof_native._config import process_identity
        def fail():
            raise MemoryError
        process_identity.forget_runtime_id = fail
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        burn(0.01)
        os._exit(3)
    """
    result = run_python("-c", with_jobs(source), env=switched_on(ddprof_agent.url), status=3)
    assert (
        result.stderr
        == "ddprof-native: this forked process runs without the profiler: MemoryError\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["forks", "cycles"])
def test_a_thousand_times_over_nothing_hangs_or_leaks(scenario):
    result = run_python(ROOT / "tests/soak/repeat.py", scenario, 1000)
    assert result.stderr == ""


@pytest.mark.interpreter
def test_signal_handlers_that_start_stop_and_fork_leave_things_whole():
    assert run_python(ROOT / "tests/soak/repeat.py", "interruptions", 200).stderr == ""
