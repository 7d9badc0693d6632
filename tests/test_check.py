"""`ddprof-native check`. Every test that uploads names its own loopback destinations."""

import contextlib
import http.server
import re
import threading

import pytest
from support import dead_agent, function_names, run_python, silent_agent

from ddprof_native import Profile
from ddprof_native._settings import TABLE


def check(*words, status=0, **env):
    result = run_python("-m", "ddprof_native", "check", *words, env=env, status=status)
    assert result.stderr == ""
    return result.stdout


def section(output, title):
    """Its rows, each split into cells."""
    lines = output.partition(f"\n{title}")[2].partition("\n\n")[0].splitlines()[1:]
    return [re.split(r"  +", line.strip()) for line in lines]


@contextlib.contextmanager
def server_that_answers(status, paths):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def test_it_shows_every_setting_with_its_source_and_sends_nothing(ddprof_agent):
    output = check(
        DDPROF_NATIVE_ENABLED="1",
        DD_TRACE_AGENT_URL=ddprof_agent.url.replace("//", "//me:hunter2@"),
        OTEL_EXPORTER_OTLP_HEADERS="api-key=hunter2",
        DDPROF_NATIVE_PYROSCOPE_URL="ftp://me:hunter2@127.0.0.1",
        OTEL_SERVICE_NAME="shop\x1b[2J",
        DD_TAGS="a:b",
        DD_PROFILING_TAGS="c:d",
        DD_PROFILING_API_TIMEOUT_MS="1500",
        DDPROF_NATIVE_RATE="fast",
        DDPROF_NATIVE_MAX_FRAME="9",
    )
    settings = {name: rest for name, *rest in section(output, "Settings")}
    assert list(settings) == [row.name for row in TABLE]
    assert settings["service"] == [r"shop\x1b[2J", "OTEL_SERVICE_NAME"]
    assert settings["tags"] == ["a:b, c:d", "DD_PROFILING_TAGS, DD_TAGS"]
    assert settings["otlp_headers"] == ["api-key:***", "OTEL_EXPORTER_OTLP_HEADERS"]
    assert settings["upload_timeout"] == ["1.5 s", "DD_PROFILING_API_TIMEOUT_MS"]
    assert settings["rate"] == ["100 Hz", "default"]
    warnings = [text for [text] in section(output, "Warnings")]
    assert [text.split()[0].removeprefix("DDPROF_NATIVE_") for text in warnings] == [
        "PYROSCOPE_URL",
        "RATE",
        "MAX_FRAME",
    ]
    assert warnings[-1].endswith("did you mean DDPROF_NATIVE_MAX_FRAMES?")
    assert section(output, "Start without code") == [["on", "DDPROF_NATIVE_ENABLED is true"]]
    assert section(output, "Destinations") == [["datadog", ddprof_agent.url]]
    assert "hunter2" not in output
    assert not ddprof_agent.uploads


@pytest.mark.interpreter
def test_everything_works_on_this_interpreter():
    rows = section(check(), "On this interpreter")
    assert len(rows) >= 8
    assert {verdict for verdict, _ in rows} == {"ok"}


@pytest.mark.parametrize(
    ("damage", "status", "expected"),
    [
        (
            "import ddprof_native.integrations as i; del i._ATTACH['concurrent.futures.thread']",
            0,
            r"MISSING +pool jobs",
        ),
        ("sys.modules['ddprof_native._native'] = None", 1, r"FAILED +.*ddprof_native._native"),
    ],
    ids=["one hook", "the extension"],
)
def test_what_does_not_work_is_named(damage, status, expected):
    source = f"import sys; {damage}; from ddprof_native._cli import main; sys.exit(main())"
    output = run_python("-c", source, "check", status=status).stdout
    [line] = re.findall("(?:MISSING|FAILED).*", output)
    assert re.match(expected, line)


def test_upload_sends_one_profile_to_each_destination_even_with_the_switch_off(
    ddprof_agent, tmp_path
):
    output = check(
        "--upload",
        DDPROF_NATIVE_ENABLED="0",
        DD_SERVICE="shop",
        DDPROF_NATIVE_AGENT_URL=ddprof_agent.url,
        DDPROF_NATIVE_OUTPUT_PREFIX=tmp_path / "p",
    )
    assert [row[0] for row in section(output, "Test uploads")] == ["ok"] * 2
    [upload], [file] = ddprof_agent.uploads, tmp_path.iterdir()
    assert (upload.tags["service"], upload.tags["ddprof_check"]) == ("shop", "true")
    for profile in (upload.profile, Profile.load(file)):
        assert "trial" in function_names(profile)


@pytest.mark.parametrize(
    ("server", "cause", "advice"),
    [
        (dead_agent, "refused", "Nothing listens there"),
        (silent_agent, "(?i)timeout|timed out", "No answer came in time"),
        (lambda: server_that_answers(403, []), "403", "wants other credentials"),
        (lambda: server_that_answers(503, []), "503", "See its log"),
    ],
    ids=["refused", "silent", "403", "503"],
)
def test_a_failed_upload_gets_its_cause_and_advice(server, cause, advice, tmp_path):
    with server() as url:
        output = check(
            "--upload",
            status=1,
            DDPROF_NATIVE_AGENT_URL=url.replace("//", "//me:hunter2@"),
            DDPROF_NATIVE_OUTPUT_PREFIX=tmp_path / "absent/p",
            DDPROF_NATIVE_UPLOAD_TIMEOUT="1s" if server is silent_agent else "60s",
        )
    agent, [message], [hint], file, _, [file_hint] = section(output, "Test uploads")
    assert (agent, file[0]) == (["FAILED", f"datadog: {url}"], "FAILED")
    assert re.search(cause, message.rpartition(url)[2])
    assert advice in hint
    assert file_hint.startswith("Make the folder") or server is silent_agent
    assert "hunter2" not in output


def test_upload_fails_when_a_bad_variable_has_turned_the_only_destination_off():
    output = check("--upload", status=1, DDPROF_NATIVE_EXPORT="file")
    assert section(output, "Test uploads") == [["FAILED", "no destination is on"]]
