"""Decides where a profiler's windows go."""

import os

from .http_routes import pin_authorities, proxy_for
from .settings import DEFAULT, KEYWORD, Settings, Variable
from .urls import base_url

AGENT_SOCKET = "/var/run/datadog/apm.socket"
AGENT_URL = "http://localhost:8126"

ADDRESS_SETTINGS = {
    "datadog": "agent_url",
    "file": "output_prefix",
    "otlp": "otlp_endpoint",
    "pyroscope": "pyroscope_url",
}

_OTLP = "OTEL_EXPORTER_OTLP_"
_GENERAL_OTLP_ENDPOINT = Variable(f"{_OTLP}ENDPOINT")


def choose(settings: Settings) -> dict[str, str]:
    """The address of each destination that is on, by its name in `export`.

    An address may hold a password. Adds to the settings' warnings, or raises ValueError.
    """
    values, sources = settings.values, settings.sources
    export = values["export"] or _implied_export(sources)
    if "otlp" in export:
        _settle_otlp(settings)
    else:  # those variables are then the tracer's business
        settings.warnings[:] = [text for text in settings.warnings if not text.startswith(_OTLP)]

    pin_authorities(settings.environ)
    addresses = {}
    for name, setting in ADDRESS_SETTINGS.items():
        if name not in export:
            continue
        if values[setting]:
            addresses[name] = values[setting]
        elif sources[setting] != DEFAULT:
            pass  # a bad variable, which has had its warning
        elif name == "datadog":
            addresses[name] = _default_agent()
        elif sources["export"] == KEYWORD:
            raise ValueError(f"export names {name}, which needs {setting}")
        else:
            settings.warnings.append(
                f"{sources['export']} names {name}, which needs {setting}; that destination is off"
            )
    for name in addresses.keys() & {"otlp", "pyroscope"}:
        try:
            proxy_for(addresses[name], settings.environ)
        except ValueError as error:  # to go round the proxy is not what was asked for
            settings.warnings.append(f"{error}; the destination {name} is off")
            del addresses[name]
    return addresses


def _implied_export(sources: dict[str, str]) -> set[str]:
    given = {name for name, setting in ADDRESS_SETTINGS.items() if sources[setting] != DEFAULT}
    # DD_* addresses are often set for a whole fleet, for the tracer's sake.
    if "file" in given and sources["agent_url"].startswith("DD_"):
        given.remove("datadog")
    return given or {"datadog"}


def _default_agent() -> str:
    return f"unix://{AGENT_SOCKET}" if os.path.exists(AGENT_SOCKET) else AGENT_URL


def _settle_otlp(settings: Settings) -> None:
    """Falls back on the variables that OpenTelemetry shares among its signals."""
    protocols = [f"{_OTLP}PROFILES_PROTOCOL"]
    if settings.sources["otlp_endpoint"] == DEFAULT:
        protocols.append(f"{_OTLP}PROTOCOL")
        try:
            base = _GENERAL_OTLP_ENDPOINT.read(settings.environ, base_url)
        except ValueError as error:
            settings.warnings.append(f"{error}; that destination is off")
            settings.sources["otlp_endpoint"] = _GENERAL_OTLP_ENDPOINT.name
            return
        if base is not None:
            settings.values["otlp_endpoint"] = f"{base}/v1development/profiles"
            settings.sources["otlp_endpoint"] = _GENERAL_OTLP_ENDPOINT.name
    for name in protocols:
        protocol = Variable(name).read(settings.environ, lambda typed: str(typed).lower())
        if protocol == "grpc":
            settings.warnings.append(
                f"{name} is grpc, but profiles go over http/protobuf, whose usual port is 4318"
            )
        if protocol is not None:
            break
