"""Settings are only resolved here: nothing starts, and nothing connects to what they name."""

import os
import sys
import uuid
from pathlib import Path

import pytest
from support import ROOT

from ddprof_native._config import datadog_files, destinations, process_identity
from ddprof_native._config.settings import TABLE, Settings

AGENT = "http://agent.invalid:1"
HEADERS = {"a": "x,y z", "b": "c=="}
BASIC = {"Authorization": "Basic a=b"}


def environment(text):
    """`A=1;B=2` as a dict."""
    return dict(item.split("=", 1) for item in text.split(";") if item)


def tags(variables="", **keywords):
    joined = process_identity.upload_tags(Settings(keywords, environment(variables)))
    pairs = [tag.split(":", 1) for tag in joined.split(",")]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.fixture(autouse=True)
def default_socket(tmp_path, monkeypatch):
    path = tmp_path / "apm.socket"
    monkeypatch.setattr(destinations, "AGENT_SOCKET", str(path))
    return path


@pytest.mark.parametrize(
    ("variables", "name", "value"),
    [
        ("", "rate", 100),
        ("", "max_frames", 256),
        ("", "upload_interval", 60),
        ("", "upload_timeout", 10),
        ("", "timeline", True),
        ("DDPROF_NATIVE_RATE=", "rate", 100),
        ('DDPROF_NATIVE_RATE= "" ', "rate", 100),
        ("DDPROF_NATIVE_RATE= '250' ", "rate", 250),
        ("DDPROF_NATIVE_RATE=1 kHz", "rate", 1000),
        ("DD_PROFILING_UPLOAD_INTERVAL=30s", "upload_interval", 30),
        ("DD_PROFILING_UPLOAD_INTERVAL=1.5", "upload_interval", 1.5),
        ("DD_PROFILING_UPLOAD_INTERVAL=2 MIN", "upload_interval", 120),
        ("DD_PROFILING_API_TIMEOUT_MS=2500", "upload_timeout", 2.5),
        ("DD_PROFILING_API_TIMEOUT_MS=3s", "upload_timeout", 3),
        ("DDPROF_NATIVE_UPLOAD_TIMEOUT=500ms", "upload_timeout", 0.5),
        ("DD_PROFILING_MAX_FRAMES=64\r", "max_frames", 64),
        ("DD_PROFILING_TIMELINE_ENABLED=False", "timeline", False),
        ("DDPROF_NATIVE_TIMELINE=OFF", "timeline", False),
        ("DDPROF_NATIVE_TASK_MARKERS=Yes", "task_markers", True),
        ("DDPROF_NATIVE_MODULE_NAMES=auto", "module_names", True),
        ("DDPROF_NATIVE_LOG_LEVEL=WARN", "log_level", "warning"),
        ("DDPROF_NATIVE_EXPORT=Datadog, file", "export", {"datadog", "file"}),
        ("DD_TRACE_AGENT_URL=HTTP://agent:9/base/", "agent_url", "http://agent:9/base"),
        ("DD_TRACE_AGENT_URL=https://u:p@[::1]", "agent_url", "https://u:p@[::1]"),
        ("DD_AGENT_HOST=agent", "agent_url", "http://agent:8126"),
        ("DD_AGENT_HOST=agent:9", "agent_url", "http://agent:9"),
        ("DD_AGENT_HOST=https://agent/", "agent_url", "https://agent:8126"),
        ("DD_AGENT_HOST=unix:///run/a.socket", "agent_url", "unix:///run/a.socket"),
        ("DD_AGENT_HOST=fd00::1;DD_TRACE_AGENT_PORT=9", "agent_url", "http://[fd00::1]:9"),
        ("DD_TRACE_AGENT_PORT=9", "agent_url", "http://localhost:9"),
        (f"DD_TRACE_AGENT_URL={AGENT};DD_AGENT_HOST=other", "agent_url", AGENT),
        ("DD_PROFILING_OUTPUT_PPROF=/data/", "output_prefix", "/data/profile"),
        ("OTEL_EXPORTER_OTLP_HEADERS= a = x%2Cy%20z ,b=c==,", "otlp_headers", HEADERS),
        ("DDPROF_NATIVE_PYROSCOPE_HEADERS='a: x%2Cy z', b: c==", "pyroscope_headers", HEADERS),
        ("OTEL_EXPORTER_OTLP_TIMEOUT=2500", "otlp_timeout", 2.5),
        ("OTEL_EXPORTER_OTLP_PROFILES_COMPRESSION=None", "otlp_compression", "none"),
        ("DD_TAGS=a:1 b:x:y", "tags", {"a": "1", "b": "x:y"}),
        ("DD_TAGS=owner:Ann Lee, c : 3,,", "tags", {"owner": "Ann Lee", "c": "3"}),
        ("DD_TAGS='a:1,url:http://x?q=1'\r", "tags", {"a": "1", "url": "http://x?q=1"}),
        ("DDPROF_NATIVE_TAGS=url=http://x,b=2", "tags", {"url": "http://x", "b": "2"}),
        ("DDPROF_NATIVE_TAGS=a:1\nb:2\n", "tags", {"a": "1", "b": "2"}),
        ("DDPROF_NATIVE_RATE=1000.000", "rate", 1000),
        ("DDPROF_NATIVE_MAX_OVERHEAD=1.125%", "max_overhead", 1.125),
        ("DDPROF_NATIVE_STALL_THRESHOLD=0.125", "stall_threshold", 0.125),
        ("DD_TRACE_AGENT_HOSTNAME=a;DD_AGENT_HOST=b;DD_AGENT_PORT=9", "agent_url", "http://a:9"),
        ("DD_AGENT_HOST=a;DD_AGENT_PORT=tcp://10.0.0.1:8125", "agent_url", "http://a:8126"),
        ("OTEL_EXPORTER_OTLP_HEADERS=Authorization=Basic a=b", "otlp_headers", BASIC),
        ("OTEL_RESOURCE_ATTRIBUTES=a=x%20%C3%A9, b=5%", "tags", {"a": "x é", "b": "5%"}),
    ],
)
def test_variables_are_read_as_people_type_them(variables, name, value):
    settings = Settings({}, environment(variables))
    assert (settings.values[name], settings.warnings) == (value, [])


def test_keyword_beats_our_variable_which_beats_the_conventional_ones():
    sources = ["DDPROF_NATIVE_SERVICE", "DD_SERVICE", "OTEL_SERVICE_NAME"]
    environ = {name: name for name in sources}
    assert Settings({"service": "keyword"}, environ).values["service"] == "keyword"
    for strongest in sources:
        assert Settings({"service": None}, environ).values["service"] == strongest
        del environ[strongest]


@pytest.mark.parametrize(
    ("variable", "typed", "name"),
    [
        *(
            ("DDPROF_NATIVE_RATE", typed, "rate")
            for typed in ["fast", "0", "-5", "nan", "inf", "1e9", "9s"]
        ),
        ("DD_PROFILING_MAX_FRAMES", "1.5", "max_frames"),
        ("DDPROF_NATIVE_TIMELINE", "maybe", "timeline"),
        ("DD_PROFILING_UPLOAD_INTERVAL", "3 weeks", "upload_interval"),
        ("DDPROF_NATIVE_EXPORT", "fax", "export"),
        ("DDPROF_NATIVE_LOG_LEVEL", "loud", "log_level"),
        ("DDPROF_NATIVE_TAGS", "nonsense", "tags"),
        ("OTEL_RESOURCE_ATTRIBUTES", "nonsense", "tags"),
    ],
)
def test_a_bad_variable_gives_one_warning_and_the_default(variable, typed, name):
    settings = Settings({}, {variable: typed})
    assert settings.values[name] == Settings({}, {}).values[name]
    [warning] = settings.warnings
    assert warning.startswith(f"{variable} must ")


@pytest.mark.parametrize(
    ("assignment", "name", "value", "cause"),
    [
        ('DD_TAGS=["a:1"]', "tags", {'["a': '1"]'}, "JSON"),
        ('DD_TAGS={"a":"1"}', "tags", {'{"a"': '"1"}'}, "JSON"),
        ("DD_TAGS=a:1;b:2", "tags", {"a": "1;b:2"}, "semicolon in item 1"),
        ("DD_TAGS=a:1 b:2,", "tags", {"a": "1 b:2"}, "several items in item 1"),
        ("DD_TAGS=a:1\nb:2", "tags", {"a": "1\nb:2"}, "several items in item 1"),
        ("DD_TAGS=owner:Ann Lee", "tags", {"owner": "Ann"}, "item 2, which is left out; with no"),
        ("DD_TAGS=url=http://x,b=2", "tags", {"url=http": "//x"}, "= in item 1"),
        ("DD_TAGS=a:1,:2", "tags", {"a": "1"}, "no key in item 2"),
        ("DD_TAGS=a:1,a:2", "tags", {"a": "2"}, "repeats a key in item 2"),
        ('DD_PROFILING_TAGS=a:"1"', "tags", {"a": '"1"'}, "quotes in item 1"),
        ('DDPROF_NATIVE_TAGS={"a":"1"}', "tags", {}, "not JSON"),
        ("DDPROF_NATIVE_TAGS=a:1,b", "tags", {"a": "1"}, "no value in item 2"),
        ("OTEL_RESOURCE_ATTRIBUTES=a=1;b=2", "tags", {"a": "1;b=2"}, "several items"),
        ("OTEL_RESOURCE_ATTRIBUTES=a=1 b=2", "tags", {"a": "1 b=2"}, "several items"),
        ('OTEL_RESOURCE_ATTRIBUTES=["a=1"]', "tags", {}, "must be key=value"),
        ("OTEL_EXPORTER_OTLP_HEADERS=a=1;b=2", "otlp_headers", {"a": "1;b=2"}, "several items"),
        ("OTEL_EXPORTER_OTLP_HEADERS=a=1,a=2", "otlp_headers", {"a": "2"}, "repeats a key"),
        ("DD_SERVICE=shop # ours", "service", "shop # ours", "looks like a comment"),
        ("DD_ENV=prod\nDD_VERSION=2", "env", "prod\nDD_VERSION=2", "a line break"),
        ("DDPROF_NATIVE_RATE=50  # Hz", "rate", 100, "no comment after it"),
        ("DDPROF_NATIVE_RATE=1.000", "rate", 100, "may mean thousands"),
        ("DDPROF_NATIVE_RATE=1.000 Hz", "rate", 100, "may mean thousands"),
        ("DDPROF_NATIVE_RATE=1,000", "rate", 100, "no separator of thousands"),
        ("DDPROF_NATIVE_RATE=1\u202f000", "rate", 100, "no separator of thousands"),
        ("DDPROF_NATIVE_MAX_OVERHEAD=0,5", "max_overhead", 2, "a point for decimals"),
        ("DD_PROFILING_MAX_FRAMES=1.024", "max_frames", 256, "may mean thousands"),
        ("DD_PROFILING_HEAP_SAMPLE_SIZE=64.000", "memory_interval", 524288, "may mean thousands"),
        ("DD_PROFILING_API_TIMEOUT_MS=5.000", "upload_timeout", 10, "may mean thousands"),
        ("DD_PROFILING_UPLOAD_INTERVAL=1.200", "upload_interval", 1.2, "as a decimal point"),
        ("DD_PROFILING_TIMELINE_ENABLED=maybe", "timeline", False, "as false, as ddtrace does"),
        ("DD_PROFILING_API_TIMEOUT_MS=0", "upload_timeout", 10, "milliseconds from 1 to 3600000;"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT=-1", "otlp_timeout", None, "milliseconds from 0 to 3600000;"),
        ("DDPROF_NATIVE_UPLOAD_TIMEOUT=0", "upload_timeout", 10, " seconds from 0.001 to 3600;"),
        ("DDPROF_NATIVE_MEMORY_INTERVAL=0", "memory_interval", 524288, "from 1 to 1073741824;"),
    ],
)
def test_text_that_is_dropped_or_ambiguous_has_its_cause_named(assignment, name, value, cause):
    variable, _, typed = assignment.partition("=")
    settings = Settings({}, {variable: typed})
    [warning] = settings.warnings
    assert warning.startswith(f"{variable} ") and cause in warning
    assert settings.values[name] == value


def test_a_keyword_in_text_gets_the_same_warning():
    [warning] = Settings({"tags": "owner:Ann Lee"}, {}).warnings
    assert warning.startswith("tags has no value in item 2")


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("rate", 0, ValueError),
        ("rate", "1.000", ValueError),
        ("rate", 10_001, ValueError),
        ("rate", 10**400, ValueError),
        ("rate", float("nan"), ValueError),
        ("rate", True, TypeError),
        ("max_frames", 4097, ValueError),
        ("max_frames", 2.5, ValueError),
        ("upload_interval", 0, ValueError),
        ("upload_timeout", [], TypeError),
        ("timeline", "maybe", ValueError),
        ("service", 7, TypeError),
        ("tags", ["a:1"], TypeError),
        ("tags", {1: "a"}, TypeError),
        ("export", [], ValueError),
        ("export", ["file"], ValueError),
        ("output_prefix", "a\0b", ValueError),
        ("agent_url", "agent:8126", ValueError),
        ("otlp_endpoint", "grpc://collector:4317", ValueError),
        ("otlp_headers", {"a b": "c"}, ValueError),
        ("otlp_headers", {"a": "x" * 20_000}, ValueError),
        ("pyroscope_headers", ["a=b"], TypeError),
        ("pyroscope_url", "unix:///s", ValueError),
        ("export", ["pyroscope"], ValueError),
        ("servce", "shop", TypeError),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_keyword_raises_naming_it(name, value, error):
    with pytest.raises(error, match=name):
        destinations.choose(Settings({name: value}, {}))


@pytest.mark.parametrize(
    ("variable", "typed"),
    [
        ("DD_TRACE_AGENT_URL", "ftp://user:hunter2@agent"),
        ("DD_TRACE_AGENT_URL", "http://user:hunter2@agent:99999"),
        ("DD_TRACE_AGENT_URL", "http://"),
        ("DD_TRACE_AGENT_URL", "http://user:1234/hunter2@agent"),
        ("DD_TRACE_AGENT_URL", "http://agent/?key=hunter2"),
        ("DDPROF_NATIVE_AGENT_URL", "unix://relative.socket"),
        ("DDPROF_NATIVE_AGENT_URL", "unix:///" + "x" * 107),
        ("DD_AGENT_HOST", "$(HOST_IP)"),
        ("DD_TRACE_AGENT_PORT", "tcp://agent:8126"),
        ("DD_TRACE_AGENT_HOSTNAME", "$(HOST_IP)"),
        ("DD_AGENT_PORT", "8.126"),
    ],
)
def test_a_bad_address_turns_its_destination_off_and_is_not_repeated(variable, typed):
    settings = Settings({}, {"DD_AGENT_HOST": "fallback", variable: typed})
    assert destinations.choose(settings) == {}
    [warning] = settings.warnings
    assert warning.startswith(f"{variable} must ")
    assert "hunter2" not in warning


def test_a_bad_address_keyword_is_not_repeated():
    with pytest.raises(ValueError, match="agent_url") as error:
        Settings({"agent_url": "ftp://user:hunter2@agent"}, {})
    assert "hunter2" not in str(error.value)


OTLP = "http://collector.invalid:1/v1development/profiles"
TO_AGENT = {"datadog": AGENT}
TO_FILE = {"file": "/p"}
TO_OTLP = {"otlp": OTLP}
PROTOCOL, OWN_PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL"
GENERAL_OTLP = "OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.invalid:1/"


@pytest.mark.parametrize(
    ("keywords", "variables", "expected"),
    [
        ({}, "", {"datadog": "http://localhost:8126"}),
        ({}, f"DD_TRACE_AGENT_URL={AGENT}", TO_AGENT),
        ({"output_prefix": Path("/p")}, "", TO_FILE),
        ({"output_prefix": "/p"}, f"DD_TRACE_AGENT_URL={AGENT}", TO_FILE),
        ({"output_prefix": "/p"}, "DD_AGENT_HOST=agent", TO_FILE),
        ({"output_prefix": "/p"}, f"DDPROF_NATIVE_AGENT_URL={AGENT}", TO_AGENT | TO_FILE),
        ({"agent_url": AGENT}, "DD_PROFILING_OUTPUT_PPROF=/p", TO_AGENT | TO_FILE),
        ({"agent_url": AGENT, "output_prefix": "/p", "export": "file"}, "", TO_FILE),
        ({"export": "datadog", "output_prefix": "/p"}, f"DD_TRACE_AGENT_URL={AGENT}", TO_AGENT),
        ({}, "DDPROF_NATIVE_EXPORT=file", {}),
        ({"agent_url": "unix:///s"}, "", {"datadog": "unix:///s"}),
        ({}, f"OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT={OTLP}/", TO_OTLP),
        ({"otlp_endpoint": "http://c/x/?k=v"}, "", {"otlp": "http://c/x/?k=v"}),
        ({"otlp_endpoint": OTLP}, f"DD_TRACE_AGENT_URL={AGENT}", TO_AGENT | TO_OTLP),
        ({}, f"{GENERAL_OTLP};DD_TRACE_AGENT_URL={AGENT}", TO_AGENT),
        ({"export": "otlp"}, GENERAL_OTLP, TO_OTLP),
        ({"export": "otlp", "otlp_endpoint": OTLP}, "OTEL_EXPORTER_OTLP_ENDPOINT=bad", TO_OTLP),
        ({"export": "otlp"}, "OTEL_EXPORTER_OTLP_ENDPOINT=collector:4318", {}),
        ({}, "DDPROF_NATIVE_EXPORT=otlp", {"otlp": "http://localhost:4318/v1development/profiles"}),
        ({"otlp_endpoint": OTLP}, "OTEL_SDK_DISABLED= TRUE", {}),
        ({"otlp_endpoint": OTLP}, "OTEL_SDK_DISABLED=false", TO_OTLP),
        ({"otlp_endpoint": OTLP}, "OTEL_SDK_DISABLED=1", TO_OTLP),
        ({"export": "otlp,datadog", "agent_url": AGENT}, "OTEL_SDK_DISABLED=true", TO_AGENT),
        ({}, "DDPROF_NATIVE_OTLP_ENDPOINT=bad", {}),
        ({}, "DDPROF_NATIVE_PYROSCOPE_URL=bad", {}),
        ({}, "DDPROF_NATIVE_PYROSCOPE_URL=https://u:p@p/", {"pyroscope": "https://u:p@p"}),
    ],
)
def test_where_profiles_go(keywords, variables, expected):
    assert destinations.choose(Settings(keywords, environment(variables))) == expected


PYROSCOPE = "http://pyroscope.invalid:1"


@pytest.mark.parametrize(
    ("keywords", "variables", "seconds"),
    [
        ({"agent_url": AGENT, "output_prefix": "/p"}, "", 60),
        ({"pyroscope_url": PYROSCOPE}, "", 15),
        ({"otlp_endpoint": OTLP}, "", 15),
        ({"export": "otlp"}, GENERAL_OTLP, 15),
        ({"agent_url": AGENT, "pyroscope_url": PYROSCOPE}, "", 15),
        ({"output_prefix": "/p", "pyroscope_url": PYROSCOPE, "export": "file"}, "", 60),
        ({"pyroscope_url": PYROSCOPE, "upload_interval": 60}, "", 60),
        ({"pyroscope_url": PYROSCOPE}, "DD_PROFILING_UPLOAD_INTERVAL=30min", 1800),
        ({"otlp_endpoint": OTLP, "upload_interval": "2h"}, "", 7200),
    ],
)
def test_the_interval_suits_the_destinations(keywords, variables, seconds):
    settings = Settings(keywords, environment(variables))
    destinations.choose(settings)
    assert (settings.values["upload_interval"], settings.warnings) == (seconds, [])


@pytest.mark.parametrize("typed", ["59min", "1h", "24h"])
def test_an_interval_that_pyroscope_would_refuse_is_shortened_aloud(typed):
    settings = Settings({"pyroscope_url": PYROSCOPE}, {"DD_PROFILING_UPLOAD_INTERVAL": typed})
    destinations.choose(settings)
    [warning] = settings.warnings
    assert warning.startswith("DD_PROFILING_UPLOAD_INTERVAL is too long for Pyroscope")
    assert settings.values["upload_interval"] == 1800


def test_the_default_agent_is_its_socket_where_that_exists(default_socket):
    default_socket.touch()
    assert destinations.choose(Settings({}, {})) == {"datadog": f"unix://{default_socket}"}


@pytest.mark.parametrize(
    ("keywords", "variables", "warned"),
    [
        ({}, "OTEL_EXPORTER_OTLP_COMPRESSION=zstd", None),
        ({"otlp_endpoint": OTLP}, "OTEL_EXPORTER_OTLP_COMPRESSION=zstd", "COMPRESSION must"),
        ({"otlp_endpoint": OTLP}, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "is grpc, but"),
        ({"otlp_endpoint": OTLP}, f"{PROTOCOL}=HTTP/JSON", "is http/json, but"),
        ({"otlp_endpoint": OTLP}, f"{PROTOCOL}=thrift", "is not a protocol that we know"),
        ({"otlp_endpoint": OTLP}, f"{PROTOCOL}=http/protobuf", None),
        ({"otlp_endpoint": OTLP}, f"{PROTOCOL}=grpc;{OWN_PROTOCOL}=http/protobuf", None),
        ({"export": "otlp"}, f"{PROTOCOL}=http/protobuf;{OWN_PROTOCOL}=grpc", f"{OWN_PROTOCOL} is"),
        ({"export": "otlp"}, f"{OWN_PROTOCOL}=http/json", f"{OWN_PROTOCOL} is http/json"),
        ({}, f"{PROTOCOL}=grpc;OTEL_SDK_DISABLED=true", None),
        (
            {"export": "otlp"},
            f"{PROTOCOL}=grpc;OTEL_SDK_DISABLED=true",
            "OTEL_SDK_DISABLED is true",
        ),
        ({"export": "otlp"}, "OTEL_SDK_DISABLED=1", "OTEL_SDK_DISABLED must be true or false"),
        ({"export": "otlp"}, f"{GENERAL_OTLP};OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "4318"),
    ],
)
def test_opentelemetrys_variables_draw_a_warning_only_where_they_count(keywords, variables, warned):
    settings = Settings(keywords, environment(variables))
    destinations.choose(settings)
    assert [warned in warning for warning in settings.warnings] == ([True] if warned else [])


def test_credentials_are_never_shown():
    settings = Settings(
        {"pyroscope_url": "https://u:hunter2@p/x", "otlp_endpoint": "http://c/v?key=hunter2"},
        environment(
            "OTEL_EXPORTER_OTLP_HEADERS=Key=hunter2;DDPROF_NATIVE_PYROSCOPE_HEADERS=hunter2"
        ),
    )
    shown = {row.name: settings.shown(row.name) for row in TABLE}
    assert (shown["pyroscope_url"], shown["otlp_headers"]) == ("https://p/x", {"Key": "***"})
    assert len(settings.warnings) == 1
    with pytest.raises(ValueError, match="otlp_headers") as error:
        Settings({"otlp_headers": {"Key": "hunter2\r\nHost: other"}}, {})
    assert "hunter2" not in f"{shown} {settings.warnings} {error.value}"


def test_a_relative_prefix_is_fixed_before_the_application_can_move(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Settings({"output_prefix": "out"}, {}).values["output_prefix"] == f"{tmp_path}/out"


def test_tags_merge_and_the_strongest_source_wins_each_key():
    found = tags(
        "OTEL_RESOURCE_ATTRIBUTES=service.name=otel,deployment.environment=otel,a=otel,b=otel;"
        "DD_TAGS=b:dd,c:dd,version:dd;DD_PROFILING_TAGS=c:profiling,d:profiling;DD_VERSION=2",
        tags={"d": "keyword", "shard": 7},
    )
    expected = "service=otel;env=otel;version=2;a=otel;b=dd;c=profiling;d=keyword;shard=7"
    assert environment(expected).items() <= found.items()


BOTH_NAMES = "DD_SERVICE=dd;OTEL_SERVICE_NAME=otel"


@pytest.mark.parametrize(
    ("variables", "key", "at_datadog", "elsewhere"),
    [
        (BOTH_NAMES, "service", "dd", "otel"),
        (f"{BOTH_NAMES};OTEL_RESOURCE_ATTRIBUTES=service.name=weak", "service", "dd", "otel"),
        (f"{BOTH_NAMES};DDPROF_NATIVE_SERVICE=ours", "service", "ours", "ours"),
        ("DD_SERVICE=dd;OTEL_RESOURCE_ATTRIBUTES=service.name=otel", "service", "dd", "otel"),
        ("DD_SERVICE=dd;DDPROF_NATIVE_TAGS=service:weak", "service", "dd", "dd"),
        ("OTEL_SERVICE_NAME=otel;DD_TAGS=service:weak", "service", "otel", "otel"),
        ("DD_ENV=dd;OTEL_RESOURCE_ATTRIBUTES=deployment.environment=otel", "env", "dd", "otel"),
        ("AWS_LAMBDA_FUNCTION_NAME=resize", "service", "resize", "resize"),
    ],
)
def test_each_destination_has_the_names_of_its_traces(variables, key, at_datadog, elsewhere):
    settings = Settings({}, environment(variables))
    found = [process_identity.given_tags(settings, for_datadog=each) for each in (True, False)]
    assert [each[key] for each in found] == [at_datadog, elsewhere]


@pytest.fixture
def datadog_file(tmp_path, monkeypatch):
    monkeypatch.setattr(datadog_files, "LOCAL", str(tmp_path / "local.yaml"))
    monkeypatch.setattr(datadog_files, "MANAGED", str(tmp_path / "managed.yaml"))
    return lambda name, text: (tmp_path / f"{name}.yaml").write_text(text)


def test_the_environment_beats_the_local_file_but_not_the_managed_one(datadog_file):
    start = "apm_configuration_default:\n"
    datadog_file("local", f"{start}  DD_ENV: local\n  DD_VERSION: local\n  DD_SERVICE: local\n")
    datadog_file("managed", f"{start}  DD_SERVICE: managed\n")
    found = tags("DD_SERVICE=shell;DD_ENV=shell")
    assert (found["service"], found["env"], found["version"]) == ("managed", "shell", "local")
    assert tags("DDPROF_NATIVE_SERVICE=ours")["service"] == "ours"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("apm_configuration_default: {DD_ENV: prod}", "line 1 of"),
        ('{"apm_configuration_default": {"DD_ENV": "prod"}}', "line 1 of"),
        ("apm_configuration_default:\n  DD_ENV: >\n    prod", "line 2 of"),
        ("config_id: a\nrules:\n- configuration:\n    DD_ENV: prod", "line 2 of"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_yaml_that_we_do_not_read_is_named(text, cause, datadog_file):
    datadog_file("local", text)
    settings = Settings({}, {})
    [warning] = settings.warnings
    assert cause in warning and "local.yaml" in warning
    assert settings.values["env"] is None


def test_tags_identify_this_process_whatever_the_user_says():
    found = tags(tags={"language": "go", "process_id": "1"})
    assert (found["language"], found["process_id"]) == ("python", str(os.getpid()))
    assert uuid.UUID(found["runtime-id"]).version == 4
    assert found["runtime-id"] == tags()["runtime-id"]
    assert "env" not in found


def test_no_tag_can_break_the_list():
    hostile = {"a:b": "x,y:z\n\0\udc80:", "empty": "", "long": "é" * 300, "k" * 300: "v"}
    found = tags(service="shop,env:fake", tags=hostile)
    assert (found["service"], found["a_b"]) == ("shop_env:fake", "x_y:z___")
    assert found["long"] == "é" * 97
    assert not {"env", "empty"} & found.keys()


@pytest.mark.parametrize(
    ("command", "argv", "service"),
    [
        ("python /srv/app.py -m x", "/srv/app.py -m x", "app"),
        ("python /venv/bin/gunicorn", "/venv/bin/gunicorn", "gunicorn"),
        ("python -u -m shop.web a", "-m a", "shop.web"),
        ("python -umshop", "-m", "shop"),
        ("python -c pass", "-c", "unnamed-python-service"),
    ],
)
def test_the_service_is_named_after_the_program(command, argv, service, monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", command.split())
    monkeypatch.setattr(sys, "argv", argv.split())
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    assert tags()["service"] == service


@pytest.mark.parametrize("setting", TABLE, ids=lambda setting: setting.name)
def test_every_setting_is_documented_with_its_variables(setting):
    lines = (ROOT / "docs/settings.md").read_text().splitlines()
    [row] = [line for line in lines if line.startswith(f"| `{setting.name}` |")]
    assert all(variable.name in row.replace("`", "") for variable in setting.variables[1:])
