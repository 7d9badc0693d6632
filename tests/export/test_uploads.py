"""Delivery, from a real profiler to Agents and folders that the tests set up."""

import os
import platform
import socketserver
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version

import pytest
from oracles import otlp, pyroscope
from receivers import OTLP_PATH, Receiver, outcomes
from support import (
    TIMEOUT,
    burn_until_sampled,
    dead_agent,
    function_names,
    messages,
    run_code,
    silent_agent,
    wait_until,
)

from ddprof_native import Profile, Profiler
from ddprof_native._pytest.fake_agent import LoopbackAgent


class UnixAgent(LoopbackAgent):
    def __init__(self, path):
        self._path = path
        super().__init__()

    def _listen(self):
        server = socketserver.ThreadingUnixStreamServer(self._path, self._handle)
        return server, f"unix://{self._path}"


class RefusingAgent(LoopbackAgent):
    """Answers its first upload with `status`."""

    def __init__(self, status):
        super().__init__()
        self._refusals = iter([status])

    def _accept(self, upload):
        return next(self._refusals, None) or super()._accept(upload)


def test_an_upload_says_who_sent_it_and_when(ddprof_agent):
    identity = {"service": "shop", "env": "prod", "version": "1.2"}
    before = datetime.now(UTC)
    with Profiler(agent_url=ddprof_agent.url, tags={"team": 'é "a\\b"'}, rate=1000, **identity):
        burn_until_sampled()
    [upload] = ddprof_agent.wait()

    assert len(upload.tags.pop("runtime-id")) == 32
    assert upload.tags.pop("runtime_platform").startswith(f"{platform.machine()}-unknown-linux-")
    assert upload.tags == identity | {
        "team": 'é "a\\b"',
        "language": "python",
        "runtime": "CPython",
        "runtime_version": platform.python_version(),
        "process_id": str(os.getpid()),
        "profiler_version": version("ddprof-native"),
    }
    assert upload.headers["DD-EVP-ORIGIN-VERSION"] == version("ddprof-native")
    start, end = (datetime.fromisoformat(upload.event[key]) for key in ("start", "end"))
    assert before <= start < end <= datetime.now(UTC)
    assert upload.profile.filter(function="burn").total("cpu-time") > 0


def test_uploads_reach_a_unix_socket():
    # Not tmp_path, which can be too long for a socket's address.
    with (
        tempfile.TemporaryDirectory() as folder,
        UnixAgent(f"{folder}/apm.socket") as agent,
    ):
        with Profiler(agent_url=agent.url, rate=1000):
            burn_until_sampled()
        [upload] = agent.wait()
    assert upload.headers["Host"] == "localhost"
    assert "burn" in function_names(upload.profile)


def test_windows_are_sent_unasked_and_follow_one_another(ddprof_agent):
    with Profiler(agent_url=ddprof_agent.url, upload_interval="50ms"):
        first, second, third = (u.event for u in ddprof_agent.wait(3, TIMEOUT)[:3])
    assert first["start"] < second["start"] < third["start"]


def test_the_recorder_has_the_shortest_interval_of_its_destinations(ddprof_agent):
    with Receiver() as server, Profiler(agent_url=ddprof_agent.url, pyroscope_url=server.url):
        pass
    assert ddprof_agent.wait()[0].event["info"]["profiler"]["settings"]["upload_interval"] == 15


def test_each_destination_gets_the_service_that_its_traces_have(ddprof_agent, monkeypatch):
    monkeypatch.setenv("DD_SERVICE", "for-datadog")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "for-otel")
    with Receiver() as collector, Receiver() as server:
        others = {"otlp_endpoint": collector.url + OTLP_PATH, "pyroscope_url": server.url}
        with Profiler(agent_url=ddprof_agent.url, upload_timeout=TIMEOUT, **others):
            burn_until_sampled()
    assert ddprof_agent.wait()[0].tags["service"] == "for-datadog"
    assert otlp.read_request(collector.requests[0]).resource["service.name"] == "for-otel"
    assert pyroscope.read_request(server.requests[0])[0].labels["service_name"] == "for-otel"


def test_flush_returns_once_the_window_has_arrived(ddprof_agent):
    with Profiler(agent_url=ddprof_agent.url, upload_timeout=TIMEOUT) as profiler:
        profiler.flush()
        assert len(ddprof_agent.uploads) == 1
    assert outcomes(profiler) == (2, 0, 0)


def test_module_names_qualify_the_functions(ddprof_agent):
    with Profiler(agent_url=ddprof_agent.url, module_names=True, rate=1000):
        burn_until_sampled()
    assert "support.burn" in function_names(ddprof_agent.wait()[0].profile)


def test_proxy_variables_do_not_divert_uploads(ddprof_agent):
    with dead_agent() as proxy:
        env = {"http_proxy": proxy, "ALL_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
        env |= {"DDPROF_NATIVE_ENABLED": "1", "DD_TRACE_AGENT_URL": ddprof_agent.url}
        run_code("", env=env)
    assert len(ddprof_agent.uploads) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_failure_is_retried(status):
    with RefusingAgent(status) as agent:
        with Profiler(agent_url=agent.url, upload_interval="1h", rate=1000) as profiler:
            burn_until_sampled()
            profiler.flush()
            assert "burn" in function_names(agent.wait(1, TIMEOUT)[0].profile)
        assert outcomes(profiler) == (2, 0, 0)


def test_a_refusal_for_good_is_counted_and_not_retried():
    with RefusingAgent(400) as agent:
        with Profiler(agent_url=agent.url, upload_timeout=TIMEOUT) as profiler:
            profiler.flush()
            assert "400" in profiler.stats()["last_error"]
        assert (outcomes(profiler), len(agent.uploads)) == ((1, 1, 0), 1)


@pytest.mark.parametrize(("agent", "cause"), [(dead_agent, "connect"), (silent_agent, "time")])
def test_an_agent_that_is_no_use_gives_one_message_and_no_password(agent, cause):
    source = """
        from ddprof_native import Profiler
        profiler = Profiler(upload_timeout="200ms")
        profiler.start()
        for _ in range(3):
            profiler.flush()
            while not profiler.stats()["last_error"]:
                time.sleep(0.01)
        print(profiler.stats()["last_error"])
    """
    with agent() as url:
        result = run_code(source, env={"DD_TRACE_AGENT_URL": url.replace("//", "//u:hunter2@")})
    [message] = messages(result.stderr)
    assert cause in message.lower()
    assert "hunter2" not in result.stdout + result.stderr


def test_files_are_numbered_and_hold_what_the_agent_got(ddprof_agent, tmp_path):
    with Profiler(agent_url=ddprof_agent.url, output_prefix=tmp_path / "shop") as profiler:
        burn_until_sampled()
        profiler.flush()
    paths = sorted(tmp_path.iterdir())
    names = [path.name.split(".") for path in paths]
    first, second = sorted(int(name.pop(2)) for name in names)
    assert names == [["shop", str(os.getpid()), "pprof"]] * 2
    assert second == first + 1
    uploaded = sum(upload.profile.total("wall-time") for upload in ddprof_agent.wait(2))
    assert Profile.load(*paths).total("wall-time") == uploaded > 0


def test_a_restart_does_not_overwrite_earlier_files(tmp_path):
    for _ in range(2):
        with Profiler(output_prefix=tmp_path / "shop"):
            pass
    assert len(list(tmp_path.iterdir())) == 2


def test_a_folder_that_cannot_be_written_is_named_and_spares_the_agent(ddprof_agent, tmp_path):
    (tmp_path / "plain-file").touch()
    prefix = tmp_path / "plain-file" / "shop"
    with Profiler(agent_url=ddprof_agent.url, output_prefix=prefix) as profiler:
        profiler.flush()
        assert "plain-file" in wait_until(lambda: profiler.stats()["last_error"])
    assert len(ddprof_agent.wait(2)) == 2
