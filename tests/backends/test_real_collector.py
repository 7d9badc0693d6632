"""A real OpenTelemetry Collector, with its default limits, decodes what the pprof file holds."""

import contextlib
import gzip
import http.client
import json
import re
from types import SimpleNamespace

import pytest
from exported import SPANS, TRACE, contend, serve
from oracles.otlp import Export, Frame, Profile, Sample
from otlp_values import (
    LOCK_TYPES,
    MEMORY_TYPES,
    TIME_TYPES,
    assert_same_values,
    many_functions,
    one_flush,
)
from parts import running
from receivers import OTLP_PATH, Identity, Receiver, outcomes, status
from support import TIMEOUT, messages

from ddprof_native import Profiler

LIMIT = 20 << 20


@contextlib.contextmanager
def collector(folder, **tls):
    """`decoded()` is complete once an upload is answered, as the exporter has no queue."""
    server = {"endpoint": "127.0.0.1:0"} | ({"tls": tls} if tls else {})
    config = {
        "receivers": {"otlp": {"protocols": {"http": server}}},
        "exporters": {"stdout": {}},
        "service": {"pipelines": {"profiles": {"receivers": ["otlp"], "exporters": ["stdout"]}}},
    }
    (path := folder / "config.yaml").write_text(json.dumps(config, default=str))
    arguments = f"--config=file:{path}", "--feature-gates=service.profilesSupport"
    with running("collector", *arguments, folder=folder) as wait_for:
        ready = re.compile(r'"endpoint":"(127\.0\.0\.1:\d+)".*Everything is ready', re.DOTALL)
        address = wait_for("err", ready.search)[1]
        yield SimpleNamespace(
            address=address,
            endpoint=f"{'https' if tls else 'http'}://{address}{OTLP_PATH}",
            decoded=lambda: list(map(export_of, (folder / "out").read_bytes().splitlines())),
        )


def export_of(line):
    """Follows the indices in the Collector's JSON, which leaves out every field that is 0."""
    request = json.loads(line)

    def at(table, index):
        return request["dictionary"][f"{table}Table"][index or 0]

    def strings(entry, *fields):
        return [at("string", entry.get(f"{field}Strindex")) for field in fields]

    def value(any_value):
        if "intValue" in any_value:
            return int(any_value["intValue"])
        return any_value.get("stringValue") or strings(any_value, "stringValue")[0]

    def dictionary_of(pairs):
        return {strings(pair, "key")[0]: value(pair["value"]) for pair in pairs}

    def attributes(entry):
        return dictionary_of(at("attribute", index) for index in entry.get("attributeIndices", []))

    def frame(index):
        [line] = at("location", index)["lines"]
        function = at("function", line["functionIndex"])
        numbers = function.get("startLine", 0), line.get("line", 0), line.get("column", 0)
        kind = attributes(at("location", index)).get("profile.frame.type")
        return Frame(*strings(function, "name", "systemName", "filename"), *map(int, numbers), kind)

    def link(index):
        return (at("link", index)["traceId"], at("link", index)["spanId"]) if index else None

    def sample(entry):
        leaf_first = at("stack", entry.get("stackIndex")).get("locationIndices", [])
        [total] = map(int, entry["values"])
        frames = tuple(map(frame, reversed(leaf_first)))
        return Sample(frames, attributes(entry), link(entry.get("linkIndex")), total)

    def profile(entry):
        name, unit = strings(entry["sampleType"], "type", "unit")
        period = (*strings(entry["periodType"], "type", "unit"), int(entry["period"]))
        times = int(entry["timeUnixNano"]), int(entry["durationNano"])
        return name, Profile(unit, period, *times, list(map(sample, entry.get("samples", []))))

    [resource] = request["resourceProfiles"]
    [scope] = resource["scopeProfiles"]
    return Export(
        dictionary_of(resource["resource"]["attributes"]),
        (scope["scope"]["name"], scope["scope"]["version"]),
        list(map(link, range(1, len(request["dictionary"]["linkTable"])))),
        dict(map(profile, scope["profiles"])),
    )


@pytest.fixture
def mutual_tls(tmp_path, monkeypatch):
    """The Collector's settings. The profiler's are in the environment."""
    for name in ("server", "client"):
        (tmp_path / name).mkdir()
    server, client = Identity(tmp_path / "server"), Identity(tmp_path / "client")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(server.certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(client.certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(client.key))
    files = {"cert_file": server.certificate, "key_file": server.key}
    return files | {"client_ca_file": client.certificate}


@pytest.mark.parametrize("compression", ["gzip", "none"])
@pytest.mark.parametrize("transport", ["http", "mutual_tls"])
def test_it_decodes_the_files_values_and_span_links(transport, compression, tmp_path, request):
    tls = request.getfixturevalue(transport) if transport != "http" else {}
    settings = {"service": "shop", "otlp_compression": compression}
    with collector(tmp_path, **tls) as real:
        counts, pprof = one_flush(real.endpoint, tmp_path, serve, **settings)
    [export] = real.decoded()
    assert (counts, export.resource["service.name"]) == ((2, 0, 0), "shop")
    for name in TIME_TYPES | MEMORY_TYPES:
        assert_same_values(name, [export], pprof)
    assert sorted(export.links) == sorted((TRACE, span) for span in SPANS)


def test_it_decodes_the_files_lock_waits_and_holds(tmp_path):
    with collector(tmp_path) as real:
        _, pprof = one_flush(real.endpoint, tmp_path, contend)
    for name in LOCK_TYPES:
        assert_same_values(name, real.decoded(), pprof)


def test_it_refuses_a_client_with_no_certificate(mutual_tls, tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_CLIENT_KEY")
    with (
        collector(tmp_path, **mutual_tls) as real,
        Profiler(otlp_endpoint=real.endpoint, upload_timeout=TIMEOUT) as profiler,
    ):
        pass
    assert (outcomes(profiler)[0], real.decoded()) == (0, [])
    assert "client certificate" in messages(capfd.readouterr().err)[0].lower()


def post(address, packed):
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request("POST", OTLP_PATH, packed, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_its_limit_is_the_one_that_the_next_test_passes(tmp_path):
    with collector(tmp_path) as real:
        code, reason = post(real.address, gzip.compress(bytes(LIMIT + 1), 1))
    assert code in (400, 413) and b"too large" in reason


def test_a_window_beyond_its_limit_arrives_whole_and_once_despite_failures(tmp_path):
    work = many_functions(stacks=1200, depth=20, module="m" * 1000)
    with collector(tmp_path) as real:

        def forward(handler):
            status(*post(real.address, gateway.requests[-1].body))(handler)

        replies = forward, status(503), forward, forward, status(429)
        with Receiver(*replies, otherwise=forward) as gateway:
            counts, pprof = one_flush(gateway.url + OTLP_PATH, tmp_path, work, serve)
    exports = real.decoded()
    assert (counts, len(exports)) == ((2, 0, 0), len(gateway.requests) - 2)
    for name in TIME_TYPES | MEMORY_TYPES:
        assert_same_values(name, exports, pprof)
    samples = [s for export in exports for s in export.profiles["alloc_space"].samples]
    assert sum(map(len, {f.system_name for s in samples for f in s.frames})) > LIMIT
