"""`ddprof-native record`, on processes that the tests start."""

import os
import signal
import sys
from importlib.util import find_spec

import pytest
from listening import (
    STANDBY,
    Recording,
    check_is_recorded,
    cli,
    cpu_of_work,
    needs_root,
    obeying,
    our_threads,
    profiling,
    refusal,
    wait_for_socket,
)
from processes import started
from serving import GUNICORN, UVICORN, UWSGI, occupy, pids_in, serving
from support import TIMEOUT, messages, run, wait_until

from ddprof_native import Profile
from ddprof_native._commands.live import processes, protocol


def test_it_ends_by_itself_with_a_file_a_summary_and_the_next_command(tmp_path):
    with obeying() as target:
        result = cli("record", target.pid, "--duration", "200ms", cwd=tmp_path)
        assert our_threads(target.pid).keys() == {"control"}

    profile = Profile.load(tmp_path / "profile.pprof")
    assert profile._header.duration_ns >= 200_000_000
    assert profile.filter(function="<module>").samples
    assert result.stderr.startswith(f"Recording process {target.pid} for 0.2 s.")
    assert "Profile of 1 thread" in result.stderr
    assert "ddprof-native report profile.pprof --format html" in result.stderr


def test_a_dash_sends_the_profile_to_stdout_unless_that_is_a_terminal(tmp_path):
    def record_to(stdout):
        words = "-m", "ddprof_native", "record", target.pid, "--duration", "50ms", "-o", "-"
        with started(sys.executable, *words, stdout=stdout, cwd=tmp_path) as process:
            return process.stderr.read(), process.wait()

    near, far = os.openpty()
    with obeying() as target, open(near), open(far) as terminal:
        refused = "ddprof-native: pprof is not for a terminal; name a file with -o\n"
        assert record_to(terminal) == (refused, 2)
        with open(tmp_path / "redirected", "wb") as file:
            assert record_to(file)[1] == 0
    assert Profile.load(tmp_path / "redirected").samples


def test_it_samples_at_a_kilohertz_when_the_machine_lets_it(command):
    def has_that_rate():
        command("record", target.pid, "--duration", "50ms")
        return 900_000 < Profile.load("profile.pprof")._header.period < 1_500_000

    with obeying() as target:
        wait_until(has_that_rate)


@pytest.mark.interpreter
def test_it_takes_nothing_from_the_running_profiler(tmp_path):
    with obeying(profiling(tmp_path)) as target:
        outside = target.value("work(0.1)")
        with Recording(target.pid, tmp_path) as recording:
            inside = target.value("work(0.5)")
        assert target.end() == (0, "")

    [own] = map(Profile.load, tmp_path.glob("own.*.pprof"))
    assert own._header.period > 5_000_000
    assert cpu_of_work(own) == pytest.approx(outside + inside, rel=0.15)
    assert cpu_of_work(recording.profile) == pytest.approx(inside, rel=0.1)


@pytest.mark.interpreter
def test_a_recording_goes_on_through_forks(tmp_path):
    with obeying() as target, Recording(target.pid, tmp_path) as recording:
        used = target.do("""
            answer = 0
            for _ in range(10):
                answer += work(0.03)
                os.waitpid(os.fork() or os._exit(0), 0)
        """)
    assert cpu_of_work(recording.profile) == pytest.approx(used, rel=0.25)
    assert not messages(recording.stderr)


def test_what_a_process_sent_before_it_was_killed_is_kept(tmp_path):
    with obeying() as target, Recording(target.pid, tmp_path) as recording:
        # A recording that began later has had two checkpoints, so the first has had one.
        with protocol.Session(target.pid, protocol.RECORD, 600) as later:
            checkpoints = later.messages()
            next(checkpoints), next(checkpoints)
        target.process.kill()
        line = recording.process.stderr.readline()
        recording.process.wait()
    assert line.endswith(f"process {target.pid} has ended (only the earlier part is kept)\n")
    assert recording.profile.filter(function="<module>").samples


def test_it_reaches_a_program_under_run(tmp_path):
    python = sys.executable, "-m", "ddprof_native", "run"
    with obeying({}, python=python, cwd=tmp_path) as target:
        check_is_recorded(target, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("gunicorn"), reason="needs `make servers`")
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(f"{GUNICORN} served:wsgi", id="gunicorn"),
        pytest.param(f"{UVICORN} --workers 2 --timeout-worker-healthcheck {TIMEOUT}", id="uvicorn"),
        pytest.param(UWSGI, id="uwsgi"),
    ],
)
def test_a_servers_master_stands_for_its_workers(command, tmp_path):
    with serving(command, tmp_path, STANDBY) as (master, address):
        requests = occupy(2, address, tmp_path)
        workers = pids_in(tmp_path)
        for pid in master.pid, *workers:
            wait_for_socket(pid)
        result = cli("record", master.pid, "--duration", "200ms", cwd=tmp_path)
        (tmp_path / "go").touch()
        for request in requests:
            with request, request.makefile("rb") as reply:
                assert b"done" in reply.read()

    assert result.stderr.startswith("Recording 3 processes")
    assert not messages(result.stderr + (tmp_path / "log").read_text())
    serving_samples = Profile.load(tmp_path / "profile.pprof").filter(function="serve").samples
    assert {int(sample.labels["process id"]) for sample in serving_samples} == workers


def test_a_process_without_the_profiler_or_that_has_gone(tmp_path):
    with obeying({}, listens=False) as target:
        line = refusal("record", target.pid, cwd=tmp_path)
        target.end()
    assert "has no profiler that listens; start it with DDPROF_NATIVE_ENABLED=standby" in line
    assert f"there is no process {target.pid}; " in refusal("record", target.pid, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_there_is_no_socket_with_control_off_nor_for_record(tmp_path):
    with obeying(profiling(tmp_path) | {"DDPROF_NATIVE_CONTROL": 0}, listens=False) as target:
        target.do("""
            import ddprof_native
            os.environ["DDPROF_NATIVE_CONTROL"] = "1"
            recording = ddprof_native.record().__enter__()
        """)
        assert "`control` is off" in refusal("record", target.pid, cwd=tmp_path)
        assert "control" not in our_threads(target.pid)


def test_a_stopped_process(tmp_path):
    with obeying() as target:
        target.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: processes.status(target.pid).state == "T")
        line = refusal("record", target.pid, cwd=tmp_path)
        assert line.endswith(f"is stopped; let it go on with `kill -CONT {target.pid}`")
        target.process.send_signal(signal.SIGCONT)
        wait_for_socket(target.pid)


@needs_root
def test_a_process_in_another_network_namespace_is_reached_as_the_message_says(tmp_path):
    if run("env", "unshare", "--net", "true", status=None).returncode:
        pytest.skip("needs namespaces")
    with obeying(python=("unshare", "--net", sys.executable), listens=False) as target:
        *_, advice, _ = refusal("record", target.pid, cwd=tmp_path).split("`")
        words = "-m", "ddprof_native", "record", target.pid, "--duration", "50ms"
        run(*advice.split(), sys.executable, *words, cwd=tmp_path)
    assert Profile.load(tmp_path / "profile.pprof").samples


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["-o", "app.html"], "its suffix asks for html"),
        (["-o", "missing/app.pprof"], "cannot write missing/app.pprof"),
        (["--duration", "11m"], "--duration: must be"),
        (["--duration", "0"], "--duration: must be"),
    ],
)
def test_a_mistake_is_reported_before_any_process_is_asked(words, complaint, command):
    assert complaint in command("record", os.getpid(), *words, status=2).err
