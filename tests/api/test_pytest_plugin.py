"""The fixtures through real pytest runs, and what the strict Agent refuses."""

import http.client
import json

import pytest
from oracles.pprof import small_pprof
from support import TIMEOUT, program, run_python

EVENT = {
    "version": "4",
    "family": "python",
    "start": "2026-01-02T03:04:05.123456789Z",
    "end": "2026-01-02T03:05:05.123456789Z",
    "attachments": ["profile.pprof"],
    "tags_profiler": "service:shop,language:python,runtime-id:1f",
}


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, status=0):
        (tmp_path / "test_theirs.py").write_text(program(source))
        return run_python("-m", "pytest", "-q", cwd=tmp_path, status=status).stdout

    return run


def test_unused_the_plugin_loads_nothing_else(run_pytest):
    run_pytest("""
        import sys
        def test_modules():
            ours = {name for name in sys.modules if name.startswith("ddprof_native")}
            ours -= {"ddprof_native", "ddprof_native._pytest"}
            assert ours == {"ddprof_native._pytest.plugin"}
    """)


def test_each_test_gets_its_own_recording_and_leaves_no_thread(run_pytest):
    output = run_pytest("""
        import os
        def earlier():
            burn_until_sampled()
        def test_never_stops(ddprof):
            earlier()
        def test_stops(ddprof):
            burn_until_sampled()
            profile = ddprof.stop()
            assert profile.filter(function="burn").total("cpu-time") > 0
            assert not profile.filter(function="earlier").samples
            assert ddprof.stop() is profile
        def test_no_sampler_is_left():
            while len(os.listdir("/proc/self/task")) > 1:
                time.sleep(0.01)
    """)
    assert "3 passed" in output


def test_a_malformed_upload_fails_a_test_that_never_looks(run_pytest):
    source = """
        import http.client
        def test_sends_rubbish(ddprof_agent):
            connection = http.client.HTTPConnection(ddprof_agent.url.removeprefix("http://"))
            connection.request("POST", "/profiling/v1/input", b"rubbish")
            assert connection.getresponse().status == 400
    """
    assert "malformed upload: the Content-Type is not" in run_pytest(source, status=1)


def post(agent, *, path="/profiling/v1/input", pprof=None, edit=(b"", b""), **event):
    body = (
        b'--cut\r\nContent-Disposition: form-data; name="event"; filename="event.json"\r\n'
        b"Content-Type: application/json\r\n\r\n%b\r\n"
        b'--cut\r\nContent-Disposition: form-data; name="profile.pprof"; filename="profile.pprof"'
        b"\r\n\r\n%b\r\n--cut--\r\n"
    ) % (json.dumps(EVENT | event).encode(), (pprof or small_pprof()).SerializeToString())
    connection = http.client.HTTPConnection(agent.url.removeprefix("http://"), timeout=TIMEOUT)
    headers = {"Content-Type": "multipart/form-data; boundary=cut", "DD-EVP-ORIGIN": "test"}
    try:
        connection.request("POST", path, body.replace(*edit), headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_agent_gives_each_part_of_an_upload(ddprof_agent):
    assert post(ddprof_agent) == 200
    [upload] = ddprof_agent.wait()
    assert (upload.headers["dd-evp-origin"], upload.event) == ("test", EVENT)
    assert upload.tags == {"service": "shop", "language": "python", "runtime-id": "1f"}
    assert upload.profile.total("cpu-time") == 7
    with pytest.raises(TimeoutError, match="1 of 2 uploads"):
        ddprof_agent.wait(2, timeout=0.01)


def with_a_repeated_label():
    message = small_pprof()
    message.sample[0].label.add(key=7, num=1)
    return message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"path": "/v1/input"}, "the path is"),
        ({"edit": (b"--cut--", b"--cut")}, "end with its boundary"),
        ({"edit": (b"form-data", b"attachment")}, "lacks a form-data"),
        ({"edit": (b'name="event"', b'name="other"')}, "no part named event"),
        ({"edit": (b"application/json", b"text/plain")}, "not of type"),
        ({"edit": (b'{"version"', b"{version")}, "not JSON"),
        ({"version": 4}, "the version 4"),
        ({"start": "2026-01-02 03:04:05"}, "RFC 3339"),
        ({"end": "2025-01-02T03:04:05Z"}, "ends before it starts"),
        ({"attachments": []}, "lists the attachments"),
        ({"tags_profiler": "service:shop,env:"}, "not key:value"),
        ({"tags_profiler": "service:a,service:b"}, "repeated"),
        ({"tags_profiler": "language:python"}, "'service' is missing"),
        ({"edit": (b"cart.py", b"cart")}, "profile.pprof: not a pprof"),
        ({"edit": (b"cart.py", b"cart.\xff\xff")}, "utf-8"),
        ({"pprof": with_a_repeated_label()}, "'tenant' is repeated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_agent_refuses(change, cause, ddprof_agent):
    assert post(ddprof_agent, **change) in (400, 404)
    with pytest.raises(AssertionError, match=cause):
        ddprof_agent.wait()
    assert not ddprof_agent.uploads
