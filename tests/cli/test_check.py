"""`ddprof-native check`. Every test that uploads names its own loopback destinations."""

import re
import threading
from collections import Counter

import pytest
from oracles.pyroscope import PUSH_PATH
from receivers import OTLP_PATH, SETTING_OF, Identity, Receiver, address, reset, status
from support import TIMEOUT, dead_agent, function_names, run_python, silent_agent

from ddprof_native import Profile, _native
from ddprof_native._commands.check import self_test
from ddprof_native._config.settings import TABLE


def check(*words, status=0, **env):
    result = run_python("-m", "ddprof_native", "check", *words, env=env, status=status)
    assert result.stderr == ""
    return result.stdout


def section(output, title):
    """Its rows, each split into cells."""
    lines = output.partition(f"\n{title}")[2].partition("\n\n")[0].splitlines()[1:]
    return [re.split(r"  +", line.strip()) for line in lines]


def addresses(url):
    """Every destination that speaks HTTP, at one server."""
    keywords = [address(destination, url) for destination in SETTING_OF]
    return {f"DDPROF_NATIVE_{key.upper()}": to for each in keywords for key, to in each.items()}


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
        "OTEL_SERVICE_NAME",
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
    assert [row for row in rows if row[0] != "ok"] == []


def test_the_task_is_seen_though_the_pools_thread_runs_long_before_the_loops(monkeypatch):
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: start(self) or self.join(0.1))
    monkeypatch.setattr(self_test, "_ATTEMPTS", 1)
    monkeypatch.setattr(self_test, "_TIMEOUT", TIMEOUT)
    assert self_test.try_features()["asyncio tasks"]


@pytest.mark.parametrize(
    ("damage", "code", "expected"),
    [
        (
            "from ddprof_native._integrations import hooks; "
            "del hooks._ATTACH['concurrent.futures.thread']",
            0,
            r"MISSING +pool jobs",
        ),
        ("sys.modules['ddprof_native._native'] = None", 1, r"FAILED +.*ddprof_native._native"),
    ],
    ids=["one hook", "the extension"],
)
def test_what_does_not_work_is_named(damage, code, expected):
    source = (
        f"import sys; {damage}; from ddprof_native._commands.main import main; sys.exit(main())"
    )
    output = run_python("-c", source, "check", status=code).stdout
    [line] = re.findall("(?:MISSING|FAILED).*", output)
    assert re.match(expected, line)


def test_upload_sends_one_profile_to_each_destination_even_with_the_switch_off(
    ddprof_agent, tmp_path
):
    with Receiver() as server:
        env = addresses(server.url) | {"DDPROF_NATIVE_AGENT_URL": ddprof_agent.url}
        output = check(
            "--upload",
            DDPROF_NATIVE_ENABLED="0",
            DDPROF_NATIVE_OUTPUT_PREFIX=tmp_path / "p",
            DD_SERVICE="shop",
            **env,
        )
    assert [row[0] for row in section(output, "Test uploads")] == ["ok"] * 4
    otlp, pyroscope = server.requests
    assert (otlp.path, "Push" in pyroscope.path) == (OTLP_PATH, True)
    [upload], [file] = ddprof_agent.uploads, tmp_path.iterdir()
    assert (upload.tags["service"], upload.tags["ddprof_check"]) == ("shop", "true")
    for profile in (upload.profile, Profile.load(file)):
        assert "trial" in function_names(profile)


def failures(url, **env):
    """The message and the advice for each destination."""
    with_password = url.replace("//", "//me:hunter2@")
    output = check("--upload", status=1, **addresses(with_password), **env)
    assert "hunter2" not in output
    rows = section(output, "Test uploads")
    assert [row[0] for row in rows[::3]] == ["FAILED"] * (len(rows) // 3)
    names = [row[1].partition(":")[0] for row in rows[::3]]
    return {name: (*rows[3 * i + 1], *rows[3 * i + 2]) for i, name in enumerate(names)}


@pytest.mark.parametrize(
    ("replies", "limits", "expected"),
    [
        (
            [status(404), status(404), status(404)],
            [1, 1, 1],
            ["not an Agent's trace port", "needs a profiles pipeline", "the server's base URL"],
        ),
        (
            [status(503, b"proxy is down"), status(401), reset],
            [2, 1, 2],
            ["See its log", "OTEL_EXPORTER_OTLP_HEADERS", "The connection broke"],
        ),
    ],
    ids=["404", "others"],
)
def test_each_destination_gets_advice_for_its_own_failure(replies, limits, expected):
    """A reply goes by path: a stop tries once more what has failed just before it began to wait."""
    reply_at = dict(zip(("/profiling/v1/input", OTLP_PATH, PUSH_PATH), replies, strict=True))
    with Receiver(otherwise=lambda handler: reply_at[handler.path](handler)) as server:
        found = failures(server.url)
    attempts = Counter(request.path for request in server.requests)
    assert all(1 <= attempts[path] <= most for path, most in zip(reply_at, limits, strict=True))
    for destination, advice in zip(SETTING_OF, expected, strict=True):
        assert server.url in found[destination][0]
        assert advice in found[destination][1]


def test_a_closed_port_and_a_missing_folder(tmp_path):
    with dead_agent() as url:
        found = failures(url, DDPROF_NATIVE_OUTPUT_PREFIX=tmp_path / "absent/p")
    assert found.pop("file")[1].startswith("Make the folder")
    assert [advice.partition(".")[0] for _, advice in found.values()] == [
        "Nothing listens there"
    ] * 3


def test_an_untrusted_certificate(tmp_path):
    with Receiver(tls=Identity(tmp_path).server()) as server:
        found = failures(server.url)
    assert ["set SSL_CERT_FILE" in advice for _, advice in found.values()] == [True] * 3


def test_a_silent_server():
    with silent_agent() as url:
        found = failures(url, DDPROF_NATIVE_EXPORT="otlp", DDPROF_NATIVE_UPLOAD_TIMEOUT="0.2")
    assert found["otlp"][1].startswith("No answer came in time")


def test_upload_fails_when_a_bad_variable_has_turned_a_destination_off(tmp_path):
    env = {"DDPROF_NATIVE_OUTPUT_PREFIX": tmp_path / "p", "DDPROF_NATIVE_PYROSCOPE_URL": "bad"}
    assert [row[0] for row in section(check("--upload", status=1, **env), "Test uploads")] == ["ok"]
    output = check("--upload", status=1, DDPROF_NATIVE_EXPORT="file")
    assert section(output, "Test uploads") == [["FAILED", "no destination is on"]]


def test_it_says_how_cpu_is_sampled_and_why():
    [[way, reason]] = section(check(), "CPU is sampled")
    assert way == ("by ticks" if _native.find_timer_obstacle() else "by timers")
    assert reason

    assert section(check(DDPROF_NATIVE_CPU_TIMERS="0"), "CPU is sampled") == [
        ["by ticks", "cpu_timers is false (DDPROF_NATIVE_CPU_TIMERS)"]
    ]


def test_it_shows_the_service_of_each_destination():
    settings = section(check(DD_SERVICE="one", OTEL_SERVICE_NAME="other"), "Settings")
    assert ["service", "one; other for OTLP and Pyroscope", "DD_SERVICE"] in settings
