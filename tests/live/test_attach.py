"""`ddprof-native attach`, on processes that the tests start."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from listening import (
    STRANGER,
    Recording,
    cli,
    cpu_of_work,
    needs_root,
    obeying,
    our_threads,
    refusal,
    wait_for_socket,
    wait_until_asleep,
)
from processes import started
from support import run_python

from ddprof_native._commands.live import connection

pytestmark = pytest.mark.interpreter

# The main thread must run Python now and then, or it would not run the script.
KEEP_RUNNING = """
import select
print(None, flush=True)
while not select.select([0], [], [], 0.01)[0]:
    pass
"""


@pytest.fixture
def env(tmp_path):
    """For a command that can attach. Its scripts go to a folder that must be left empty."""
    if sys.version_info < (3, 14):
        pytest.skip("sys.remote_exec is new in 3.14")
    with obeying({}, listens=False) as sibling:
        trial = f"open('/proc/{sibling.pid}/mem', 'rb')"
        if run_python("-c", trial, status=None).returncode:
            pytest.skip("needs ptrace rights")
    (scripts := tmp_path / "scripts").mkdir()
    yield {"TMPDIR": scripts}
    assert not list(scripts.iterdir())


def keep_running(target):
    target.do(KEEP_RUNNING)


def let_go(target):
    """Returns to taking orders."""
    target.do("pass")
    assert target.process.stdout.readline() == "None\n"


def attach_while_it_waits(target, command, folder):
    """Returns the command's stderr."""
    wait_until_asleep(Path(f"/proc/{target.pid}"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ddprof_native._commands.live.attach._WAIT", 0.1)
        patch.setattr("tempfile.tempdir", str(folder))
        return command("attach", target.pid, status=2).err


def test_a_running_process_goes_on_standby_with_its_tasks(env, tmp_path):
    with obeying({}, listens=False) as target:
        target.do("""
            import asyncio, threading
            has_begun = threading.Event()
            async def main():
                asyncio.current_task().set_name("older")
                has_begun.set()
                await asyncio.Event().wait()
            threading.Thread(target=asyncio.run, args=(main(),), daemon=True).start()
            has_begun.wait()
        """)
        keep_running(target)
        assert cli("attach", target.pid, env=env).stdout == f"Process {target.pid} is on standby.\n"
        assert "is listening already" in cli("attach", target.pid, env=env).stdout
        assert our_threads(target.pid).keys() == {"control"}
        let_go(target)
        with Recording(target.pid, tmp_path) as recording:
            used = target.value("work()")
        assert target.value("'outcome' in globals()") is False
        assert target.end() == (0, "")
    assert cpu_of_work(recording.profile) == pytest.approx(used, rel=0.25)
    assert recording.profile.filter(labels={"task name": "older"}).samples


def test_a_master_stands_for_its_workers(env):
    with obeying({}, listens=False) as target:
        worker = target.do("answer = os.fork()\nwhile not answer: time.sleep(0.01)")
        keep_running(target)
        assert cli("attach", target.pid, env=env).stdout.count("is on standby") == 2
        assert [each.pid for each in connection.find(target.pid)] == [target.pid, worker]


@needs_root
def test_root_attaches_to_another_user_who_cannot_change_the_script(env, command):
    with tempfile.TemporaryDirectory() as folder, obeying({}, listens=False) as target:
        os.chmod(folder, 0o1777)
        # That user may be unable to read the package's files.
        target.do(f"import ddprof_native._runtime.standby; os.seteuid({STRANGER})")
        attach_while_it_waits(target, command, folder)
        [script] = (path.stat() for path in Path(folder).glob("*.py"))
        assert (script.st_uid, script.st_mode & 0o222) == (0, 0)
        target.do("pass")
        wait_for_socket(target.pid)
        assert target.end() == (0, "")


def test_a_process_that_is_waiting_goes_on_standby_later(env, command):
    with obeying({}, listens=False) as target:
        [line] = attach_while_it_waits(target, command, env["TMPDIR"]).splitlines()
        assert line.endswith("it will go on standby when that next runs Python")
        target.do("pass")
        wait_for_socket(target.pid)
        assert target.end() == (0, "")


@pytest.mark.parametrize(
    ("variables", "opening", "complaint"),
    [
        ({"PYTHON_DISABLE_REMOTE_DEBUG": 1}, "", "start it with DDPROF_NATIVE_ENABLED=standby"),
        ({"DDPROF_NATIVE_CONTROL": 0}, "", "DDPROF_NATIVE_CONTROL is false"),
        ({}, "sys.modules['ddprof_native'] = None", "install it in that process's environment"),
    ],
)
def test_a_process_that_cannot_go_on_standby_runs_on(variables, opening, complaint, env):
    with obeying(variables, listens=False) as target:
        target.do(opening)
        keep_running(target)
        assert complaint in refusal("attach", target.pid, env=env)
        let_go(target)
        assert target.end() == (0, "")


def test_a_process_that_is_not_python():
    with started("cat") as process:
        assert "does not seem to run Python" in refusal("attach", process.pid)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="it works there")
def test_an_older_python():
    with obeying({}, listens=False) as target:
        assert refusal("attach", target.pid).endswith(
            f"runs Python 3.{sys.version_info[1]}, and attach needs 3.14 or later; "
            "start it with DDPROF_NATIVE_ENABLED=standby"
        )
