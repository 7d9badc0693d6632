"""Decides where a profiler's windows go."""

import os

from .http_routes import make_ca_paths_absolute, proxy_for
from .parsers import trim
from .settings import DEFAULT, KEYWORD, Problem, Settings, Variable
from .urls import base_url

AGENT_SOCKET = "/var/run/datadog/apm.socket"
AGENT_URL = "http://localhost:8126"
OTLP_URL = "http://localhost:4318"

ADDRESS_SETTINGS = {
    "datadog": "agent_url",
    "file": "output_prefix",
    "otlp": "otlp_endpoint",
    "pyroscope": "pyroscope_url",
}

# Grafana counts a whole profile in the 15 s step in which it starts, so a longer one reads as more
# cores than were used. It also looks for a span's samples only in profiles that start near it.
_INTERVALS = {"otlp": 15.0, "pyroscope": 15.0}
# Pyroscope refuses a profile that started over an hour ago. The other half is left for retries.
_MAX_PYROSCOPE_INTERVAL = 1800.0

_OTLP = "OTEL_EXPORTER_OTLP_"
_GENERAL_OTLP_ENDPOINT = Variable(f"{_OTLP}ENDPOINT")


def choose(settings: Settings) -> dict[str, str]:
    """The address of each destination that is on, by its name in `export`.

    An address may hold a password. Completes the settings that depend on the destinations, and adds
    to their problems, or raises ValueError.
    """
    values, sources = settings.values, settings.sources
    export = values["export"] or _implied_export(sources)
    if "otlp" in export and _is_otel_disabled(settings):
        export = export - {"otlp"}
    if "otlp" in export:
        _find_otlp_endpoint(settings)
        _check_otlp_protocol(settings)
    else:  # those variables are then meant for a tracer, so their mistakes are not ours to report
        settings.problems = [p for p in settings.problems if not p.variable.startswith(_OTLP)]

    make_ca_paths_absolute(settings.environ)
    addresses = {}
    for name, setting in ADDRESS_SETTINGS.items():
        if name not in export:
            continue
        if values[setting]:
            addresses[name] = values[setting]
        elif sources[setting] != DEFAULT:
            pass  # a bad variable, which has already been reported
        elif name == "datadog":
            addresses[name] = _default_agent()
        elif sources["export"] == KEYWORD:
            raise ValueError(f"export names {name}, which needs {setting}")
        else:
            cause = f"{sources['export']} names {name}, which needs {setting}"
            _report_disabled(settings, f"{cause}; that destination is off")
    for name in addresses.keys() & {"otlp", "pyroscope"}:
        try:
            proxy_for(addresses[name], settings.environ)
        except ValueError as error:  # the user did not ask to bypass the proxy
            _report_disabled(settings, f"{error}; the destination {name} is off")
            del addresses[name]
    _fit_interval(settings, addresses)
    return addresses


def _fit_interval(settings: Settings, addresses: dict[str, str]) -> None:
    interval, source = settings.values["upload_interval"], settings.sources["upload_interval"]
    if source == DEFAULT:
        interval = min((_INTERVALS.get(name, interval) for name in addresses), default=interval)
    elif "pyroscope" in addresses and interval > _MAX_PYROSCOPE_INTERVAL:
        interval = _MAX_PYROSCOPE_INTERVAL
        name = "upload_interval" if source == KEYWORD else source
        text = f"{name} is too long for Pyroscope, which refuses profiles an hour old"
        settings.problems.append(Problem(f"{text}; using {interval / 60:g} minutes"))
    settings.values["upload_interval"] = interval


def _report_disabled(settings: Settings, message: str) -> None:
    settings.problems.append(Problem(message, disables_destination=True))


def _implied_export(sources: dict[str, str]) -> set[str]:
    given = {name for name, setting in ADDRESS_SETTINGS.items() if sources[setting] != DEFAULT}
    # DD_* addresses are often set for a whole fleet, for the tracer and not for us.
    if "file" in given and sources["agent_url"].startswith("DD_"):
        given.remove("datadog")
    return given or {"datadog"}


def _default_agent() -> str:
    return f"unix://{AGENT_SOCKET}" if os.path.exists(AGENT_SOCKET) else AGENT_URL


def _is_otel_disabled(settings: Settings) -> bool:
    """OpenTelemetry's specification lets no word but `true` do this, and warns of the others."""
    name = "OTEL_SDK_DISABLED"
    word = trim(settings.environ.get(name, "")).lower()
    if word == "true":
        settings.problems.append(Problem(f"{name} is true; the destination otlp is off"))
    elif word not in ("", "false"):
        settings.problems.append(Problem(f"{name} must be true or false; ignoring it"))
    return word == "true"


def _find_otlp_endpoint(settings: Settings) -> None:
    """Falls back on the endpoint that OpenTelemetry's signals share, and then on its default."""
    if settings.sources["otlp_endpoint"] != DEFAULT:
        return
    try:
        base = _GENERAL_OTLP_ENDPOINT.read(settings.environ, base_url)
    except ValueError as error:
        _report_disabled(settings, f"{error}; that destination is off")
        settings.sources["otlp_endpoint"] = _GENERAL_OTLP_ENDPOINT.name
        return
    settings.values["otlp_endpoint"] = f"{base or OTLP_URL}/v1development/profiles"
    settings.sources["otlp_endpoint"] = _GENERAL_OTLP_ENDPOINT.name if base else DEFAULT


def _check_otlp_protocol(settings: Settings) -> None:
    """Profiles are still sent, as a Collector usually takes every protocol."""
    own = f"{_OTLP}PROFILES_PROTOCOL"
    name = own if trim(settings.environ.get(own, "")) else f"{_OTLP}PROTOCOL"
    protocol = trim(settings.environ.get(name, "")).lower()
    if protocol in ("", "http/protobuf"):
        return
    if protocol == "grpc":
        text = f"{name} is grpc, but profiles go over http/protobuf, whose usual port is 4318"
    else:
        what = protocol if protocol == "http/json" else "not a protocol that we know"
        text = f"{name} is {what}, but profiles go over http/protobuf"
    settings.problems.append(Problem(f"{text}; {own}=http/protobuf silences this"))
