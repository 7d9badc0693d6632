"""Our uploads beside those of ddtrace and pyroscope-io, for the same program. `make peers`
installs them. Each difference that is asserted here is explained in docs/from-ddtrace.md or
docs/pyroscope.md."""

import base64
import contextlib
import email.parser
import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import pytest
from oracles.pprof import Pprof
from oracles.pyroscope import PUSH_PATH, read_request
from receivers import Receiver
from support import HELPERS, ROOT, TIMEOUT, WITH_HELPERS, clean_env, run_python, wait_until
from tracers import QUIET_DDTRACE, TRACERS

PEERS = Path(sys.prefix, "peers")
if not PEERS.exists():
    pytest.skip("needs `make peers`", allow_module_level=True)

pytestmark = pytest.mark.slow

PROGRAM = ROOT / "tests/apps/compared.py"
IDENTITY = {
    "DD_SERVICE": "shop",
    "DD_ENV": "prod",
    "DD_VERSION": "1.2",
    "DD_TAGS": "team:carts",
    "DD_GIT_REPOSITORY_URL": "https://bot:hunter2@git.invalid/shop.git",
    "DD_GIT_COMMIT_SHA": "c0ffee" * 6 + "c0de",
    "DD_MAIN_PACKAGE": "pytest",
    "DD_EXTERNAL_ENV": "it-false,cn-shop",
}


@contextlib.contextmanager
def datadogs_test_agent(folder):
    """Yields its port. With no API key and no URL in its environment, it forwards nothing."""
    with contextlib.ExitStack() as stack:
        command = [sys.executable, PEERS / "bin/ddapm-test-agent", "--host", "127.0.0.1"]
        for option in ("--otlp-http-port", "--otlp-grpc-port", "--port"):
            # Bound but not listening, so that the agent may take it and nobody is given it.
            reserved = stack.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            command += [option, str(port := reserved.getsockname()[1])]
        env = clean_env(PYTHONPATH=PEERS, HOME=folder, DISABLE_LLMOBS_DATA_FORWARDING="true")
        agent = stack.enter_context(subprocess.Popen(command, env=env, cwd=folder))
        stack.callback(agent.kill)
        wait_until(lambda: agent.poll() is not None or ask(port, "/info"))
        assert agent.poll() is None
        yield port


def ask(port, target):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
        connection.request("GET", target)
        return connection.getresponse().read()


def decompress(data):
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PEERS)
        import zstandard
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


def parse(captured):
    headers = {name.lower(): value for name, value in captured["headers"].items()}
    head = f"Content-Type: {headers['content-type']}\r\n\r\n".encode()
    form = email.parser.BytesParser().parsebytes(head + base64.b64decode(captured["body"]))
    parts = {
        part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()
    }
    event = json.loads(parts["event"].get_payload(decode=True))
    profile = Pprof.FromString(decompress(parts["profile.pprof"].get_payload(decode=True)))
    code = json.loads(decompress(parts["code-provenance.json"].get_payload(decode=True)))
    strings = [each.decode() for each in profile.string_table]
    labels = [label for sample in profile.sample for label in sample.label]
    return types.SimpleNamespace(
        headers=headers,
        filenames={name: part.get_filename() for name, part in parts.items()},
        event=event,
        tags=dict(tag.split(":", 1) for tag in event["tags_profiler"].split(",")),
        code={entry["name"].lower().replace("_", "-"): entry for entry in code["v1"]},
        types={(strings[each.type], strings[each.unit]) for each in profile.sample_type},
        period=(strings[profile.period_type.type], strings[profile.period_type.unit]),
        labels={(strings[label.key], "str" if label.str else "num") for label in labels},
        functions={(strings[each.name], strings[each.filename]) for each in profile.function},
    )


@pytest.fixture(scope="module")
def datadog(tmp_path_factory):
    """Ours and ddtrace's, as Datadog's test agent got them."""
    folder = tmp_path_factory.mktemp("peers")
    env = IDENTITY | QUIET_DDTRACE
    env |= {"PYTHONPATH": f"{TRACERS}:{WITH_HELPERS['PYTHONPATH']}", "TMPDIR": folder}
    env |= {"_DD_PROFILING_STACK_ADAPTIVE_SAMPLING_ENABLED": "false"}  # so that it sees every label
    env |= {"DD_PROFILING_CAPTURE_PCT": 100}
    env |= {"DD_PROFILING_API_TIMEOUT_MS": TIMEOUT * 1000}
    with datadogs_test_agent(folder) as port:
        env["DD_TRACE_AGENT_URL"] = f"http://127.0.0.1:{port}"
        for profiler in ("ours-datadog", "ddtrace"):
            run_python(PROGRAM, profiler, env=env)
        requests = json.loads(ask(port, "/test/session/requests"))
    ours, theirs = (parse(each) for each in requests if each["url"].endswith("/profiling/v1/input"))
    return ours, theirs


@pytest.fixture(scope="module")
def pyroscope():
    """Our requests, and those of pyroscope-io."""
    captured = []
    for profiler, path in (("ours-pyroscope", ""), ("pyroscope", f"{PEERS}:")):
        with Receiver() as receiver:
            env = {"RECEIVER": receiver.url, "no_proxy": "*"}
            env["PYTHONPATH"] = path + WITH_HELPERS["PYTHONPATH"]
            run_python(PROGRAM, profiler, env=env)
        captured.append(receiver.requests)
    return captured


def differences(ours, theirs):
    return {key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)}


def test_headers_differ_only_in_who_sent_them(datadog):
    ours, theirs = datadog
    assert ours.headers.keys() == theirs.headers.keys() >= {"datadog-external-env"}
    assert differences(ours.headers, theirs.headers) - {"content-length"} == {
        "content-type",  # its boundary
        "dd-evp-origin",
        "dd-evp-origin-version",
        "user-agent",
    }


def test_parts_and_event_fields_are_the_same(datadog):
    ours, theirs = datadog
    assert ours.filenames == theirs.filenames
    assert {key: type(value) for key, value in ours.event.items()} == {
        key: type(value) for key, value in theirs.event.items()
    }
    assert sorted(ours.event["attachments"]) == sorted(theirs.event["attachments"])
    own = {"attachments", "start", "end", "tags_profiler", "internal", "info"}
    assert differences(ours.event, theirs.event) == own
    assert len(ours.event["start"]) == len(theirs.event["start"])
    assert ours.event["endpoint_counts"] == {"GET /cart": 1}
    assert [u.event["info"]["profiler"]["settings"]["upload_interval"] for u in datadog] == [60, 60]


def test_tags_differ_only_in_the_profiler_and_the_process(datadog):
    ours, theirs = datadog
    assert ours.tags.keys() ^ theirs.tags.keys() == {"profiler_config"}
    own = {"profiler_config", "profiler_version", "process_id", "runtime-id"}
    assert differences(ours.tags, theirs.tags) == own


def test_sample_types_are_a_subset_of_ddtraces(datadog):
    ours, theirs = datadog
    assert ours.types < theirs.types and ours.period == theirs.period
    lacking = {name for name, _ in theirs.types - ours.types if not name.startswith("gpu-")}
    assert lacking == {"exception-samples", "lock-acquire", "lock-release"}


def test_labels_have_the_same_keys_and_kinds(datadog):
    ours, theirs = datadog
    only_ours = {"thread state", "trace id", "handling exception", "loop stall"}
    only_theirs = {"allocator domain", "exception type"}
    assert {key for key, _ in ours.labels - theirs.labels} <= only_ours
    assert {key for key, _ in theirs.labels - ours.labels} <= only_theirs
    assert {key for key, _ in ours.labels & theirs.labels} >= {
        *("thread id", "thread native id", "thread name", "task id", "task name"),
        *("origin task id", "origin task name", "span id", "local root span id"),
        *("trace type", "trace endpoint", "lock name", "end_timestamp_ns"),
    }
    assert ("burn", str(HELPERS / "support.py")) in ours.functions & theirs.functions


def test_code_provenance_agrees(datadog):
    ours, theirs = datadog
    for name in ("pytest", "pluggy", "protobuf", "typing-extensions"):
        mine, other = (u.code[name] | {"paths": sorted(u.code[name]["paths"])} for u in datadog)
        assert differences(mine, other) <= {"name"}  # in its spelling
    assert (ours.code["pytest"]["kind"], ours.code["pluggy"]["kind"]) == ("", "library")
    assert differences(ours.code["stdlib"], theirs.code["stdlib"]) == {"paths"}
    shared = {os.path.dirname(os.__file__), "<frozen os>", "<frozen importlib._bootstrap>"}
    assert shared <= {*ours.code["stdlib"]["paths"]} & {*theirs.code["stdlib"]["paths"]}


def test_pyroscope_gets_the_same_request(pyroscope):
    ours, theirs = ({k.lower(): v for k, v in each[0].headers.items()} for each in pyroscope)
    assert {request.path for each in pyroscope for request in each} == {PUSH_PATH}
    assert differences(ours, theirs) - {"content-length", "host"} == {
        "connect-protocol-version",
        "connection",
        "content-encoding",
        "user-agent",
    }


def test_pyroscope_gets_the_same_types_and_labels_and_wall_time_too(pyroscope):
    ours, theirs = (
        {series.labels["__name__"]: series for request in each for series in read_request(request)}
        for each in pyroscope
    )
    assert ours.keys() ^ theirs.keys() == {"wall"}
    assert ours["memory"].period == theirs["memory"].period
    for name in theirs:
        assert sorted(ours[name].types) == sorted(theirs[name].types)
        stored = {key.replace(".", "_"): value for key, value in theirs[name].labels.items()}
        own = {"__delta__", "otel_scope_name", "otel_scope_version"}
        assert differences(ours[name].labels, stored) == own
    mine, other = (
        next(s for s in each["process_cpu"].samples if s.names[-1] == "burn")
        for each in (ours, theirs)
    )
    assert (mine.names, differences(mine.labels, other.labels)) == (other.names, {"thread_state"})
