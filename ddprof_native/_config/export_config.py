"""Tells the recorder how to reach each destination, and which tags and metadata to send."""

import _imp
import os
import sys

from .. import _log
from .._version import VERSION
from . import container, http_routes, process_identity
from .http_routes import string_list
from .process_identity import truncate
from .settings import Settings

_MAX_PYROSCOPE_LABELS = 20  # of the 30 that a series may have; the rest are for samples
_MAX_NAME_BYTES = 200
_MAX_VALUE_BYTES = 2048
_FROZEN_IMPORTLIB = ("_frozen_importlib", "importlib._bootstrap")  # its frames have the second name

_OTLP_NAMES = {
    "service": "service.name",
    "version": "service.version",
    "env": "deployment.environment.name",
    process_identity.GIT_URL: "vcs.repository.url.full",
    process_identity.GIT_COMMIT: "vcs.ref.head.revision",
}
_PYROSCOPE_NAMES = {
    "service": "service_name",
    process_identity.GIT_URL: "service_repository",
    process_identity.GIT_COMMIT: "service_git_ref",
}


def recorder_keywords(settings: Settings, addresses: dict[str, str]) -> dict[str, object]:
    """The Recorder's keywords for the destinations. They identify this process, not its forks."""
    describers = {"datadog": _datadog, "otlp": _otlp, "pyroscope": _pyroscope}
    keywords: dict[str, object] = {
        name: describe(settings, addresses[name])
        for name, describe in describers.items()
        if name in addresses
    }
    if "file" in addresses:
        keywords["output_prefix"] = os.fsencode(addresses["file"])
    return keywords


def _datadog(settings: Settings, url: str) -> dict[str, object]:
    headers = container.datadog_headers()
    if (external := settings.environ.get("DD_EXTERNAL_ENV", "").strip()).isprintable():
        headers["Datadog-External-Env"] = external
    shown = (
        f'"{name}":{str(value).lower()}'
        for name, value in settings.values.items()
        if isinstance(value, int | float)
    )
    return {
        "route": http_routes.route(url, settings.environ, headers),
        "tags": process_identity.upload_tags(settings),
        "process_tags": process_identity.process_tags(settings),
        "settings": f"{{{','.join(shown)}}}",
        **(_code_sources(settings) if settings.values["code_provenance"] else {}),
    }


def _code_sources(settings: Settings) -> dict[str, object]:
    """Where to find code provenance. The extension reads it later, on a thread of its own."""
    stdlib = os.path.dirname(getattr(os, "__file__", None) or "")
    if not stdlib or not stdlib.isprintable():
        return {}
    # While our .pth file runs, later site-packages folders are not on sys.path yet.
    later: list[str] = getattr(sys.modules.get("site"), "getsitepackages", list)()
    frozen: list[str] = getattr(_imp, "_frozen_module_names", list)()
    folders = (path for path in (*sys.path, *later) if isinstance(path, str) and path[:1] == "/")
    return {
        "stdlib": stdlib,
        "python_version": process_identity.PYTHON_VERSION,
        "frozen_modules": string_list(name.replace(*_FROZEN_IMPORTLIB) for name in frozen),
        "folders": string_list(dict.fromkeys(map(os.path.normpath, folders))),
        "main_package": process_identity.main_package(settings),
    }


def _otlp(settings: Settings, url: str) -> dict[str, object]:
    values, environ = settings.values, settings.environ
    route = http_routes.route(
        url, environ, values["otlp_headers"], http_routes.proxy_for(url, environ)
    )
    if values["otlp_certificate"]:
        route["trusted"] = (os.fsencode(values["otlp_certificate"]), None)
    for name in ("client_certificate", "client_key"):
        if values[f"otlp_{name}"]:
            route[name] = os.fsencode(values[f"otlp_{name}"])
    if values["otlp_timeout"] is not None:
        route["timeout"] = values["otlp_timeout"] or float("inf")

    digits = process_identity.runtime_id()
    uuid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
    resource = {
        "service.instance.id": uuid,
        "host.name": os.uname().nodename,
        "container.id": container.container_id() or "",
        **_renamed(process_identity.given_tags(settings, for_datadog=False), _OTLP_NAMES),
        "process.runtime.name": "cpython",
        "process.runtime.version": process_identity.PYTHON_VERSION,
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "ddprof-native",
        "telemetry.sdk.version": VERSION,
        "process.pid": "",  # the extension adds it, as a number
    }
    return {
        "route": route,
        "resource": _pairs(resource),
        "is_compressed": values["otlp_compression"] == "gzip",
    }


def _pyroscope(settings: Settings, url: str) -> dict[str, object]:
    labels: dict[str, str] = {}
    tags = process_identity.given_tags(settings, for_datadog=False)
    for key, value in _renamed(tags, _PYROSCOPE_NAMES).items():
        name = "".join(char if char.isascii() and char.isalnum() else "_" for char in key)
        labels.setdefault(f"label_{name}" if name[0].isdigit() or name[:2] == "__" else name, value)
    for name in list(labels)[_MAX_PYROSCOPE_LABELS:]:
        del labels[name]
        _log.once(
            _log.WARNING, f"Pyroscope gets {_MAX_PYROSCOPE_LABELS} tags at most, so not {name}"
        )
    runtime = {
        "process_runtime_name": "cpython",
        "process_runtime_version": process_identity.PYTHON_VERSION,
    }
    if len(labels | runtime) <= _MAX_PYROSCOPE_LABELS:
        labels |= runtime
    environ, headers = settings.environ, settings.values["pyroscope_headers"]
    return {
        "route": http_routes.route(url, environ, headers, http_routes.proxy_for(url, environ)),
        "labels": _pairs(labels),
    }


def _renamed(tags: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    """Renames tags. A renamed tag comes first, and replaces one that already had its new name."""
    renamed = {names.get(key, key): tags[key] for key in (*names, "env", "version") if key in tags}
    return renamed | {key: tags[key] for key in tags if key not in names and key not in renamed}


def _pairs(mapping: dict[str, str]) -> bytes:
    truncated = {
        truncate(key, _MAX_NAME_BYTES): truncate(value, _MAX_VALUE_BYTES)
        for key, value in mapping.items()
    }
    return string_list(each for pair in truncated.items() if pair[1] for each in pair)
