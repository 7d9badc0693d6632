"""DDPROF_NATIVE_ENABLED=standby: the process listens, and does nothing until it is asked."""

import sys
import time
from pathlib import Path

import pytest
from listening import (
    DUMP,
    OK,
    STANDBY,
    Recording,
    check_is_recorded,
    cli,
    connect,
    obeying,
    our_threads,
    read_to_end,
    request,
    switches,
    wait_for_socket,
    wait_until_asleep,
)
from support import messages, run_code, wait_until

from ddprof_native._commands.live import connection


def test_no_thread_wakes_before_a_client_has_come_or_after_it_has_gone(tmp_path):
    with obeying(listens=False) as fresh, obeying() as used:
        check_is_recorded(used, tmp_path)
        assert read_to_end(connect(used.pid, request(DUMP))).startswith(OK)
        control = wait_until(lambda: our_threads(fresh.pid).get("control"))
        wait_until_asleep(control)
        if (control / "fd/0").exists():
            pytest.skip("a thread that shares the application's descriptors has to check them")
        pids = fresh.pid, used.pid
        wait_until(lambda: all(our_threads(pid).keys() == {"control"} for pid in pids))
        tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
        wait_until(lambda: waits_for_ever(our_threads(used.pid)["control"]))

        before = list(map(wait_until_asleep, tasks))
        time.sleep(1.2)  # longer than any period that the socket's thread has
        assert list(map(switches, tasks)) == before
        assert len(tasks) == 4


def waits_for_ever(task):
    """The third argument of sigtimedwait() is its timeout."""
    return (task / "syscall").read_text().split()[3:4] == ["0x0"]


@pytest.mark.interpreter
def test_it_imports_only_our_modules_and_sends_nothing(ddprof_agent):
    def modules(env):
        result = run_code("import sys; burn(); print(*sys.modules)", env=env)
        assert result.stderr == ""
        return set(result.stdout.split())

    env = {"DDPROF_NATIVE_ENABLED": " Standby", "DDPROF_NATIVE_AGENT_URL": ddprof_agent.url}
    added = modules(env) - modules({}) - set(sys.builtin_module_names)
    assert {name.partition(".")[0] for name in added} == {"ddprof_native"}
    assert not ddprof_agent.uploads


@pytest.mark.interpreter
def test_a_recording_has_the_tasks_and_jobs_that_began_before_it(tmp_path):
    with obeying() as target:
        target.do("""
            import asyncio, threading
            has_begun = threading.Event()
            def job():
                has_begun.set()
                threading.Event().wait()
            async def main():
                await asyncio.create_task(asyncio.to_thread(job), name="older")
            threading.Thread(target=asyncio.run, args=(main(),)).start()
            has_begun.wait()
        """)
        with Recording(target.pid, tmp_path) as recording:
            target.do("work()")
    assert recording.profile.filter(labels={"task name": "older"}, awaiting=True).samples
    assert recording.profile.filter(function="job", labels={"origin task name": "older"}).samples


@pytest.mark.parametrize("is_on_standby", [True, False])
def test_a_profilers_socket_closes_at_its_stop_unless_on_standby(is_on_standby, tmp_path):
    with obeying(STANDBY if is_on_standby else {}, listens=False, cwd=tmp_path) as target:
        target.do("""
            import ddprof_native
            profiler = ddprof_native.Profiler(output_prefix="own")
            profiler.start()
        """)
        wait_for_socket(target.pid)
        target.do("profiler.stop()")
        assert connection.answers(target.pid) == is_on_standby
        assert target.end() == (0, "")
    assert len(list(tmp_path.glob("own.*.pprof"))) == 1


def test_with_control_off_it_says_so_and_the_application_runs():
    result = run_code("print('ran')", env=STANDBY | {"DDPROF_NATIVE_CONTROL": "0"})
    [message] = messages(result.stderr)
    assert message.endswith("standby needs its socket, and DDPROF_NATIVE_CONTROL is false")
    assert result.stdout == "ran\n"


def test_check_shows_standby_and_tries_the_socket():
    lines = [" ".join(line.split()) for line in cli("check", env=STANDBY).stdout.splitlines()]
    assert lines[lines.index("Start without code") + 1].startswith("standby ")
    assert lines[lines.index("dump, top and record") + 1].startswith("ok ")
