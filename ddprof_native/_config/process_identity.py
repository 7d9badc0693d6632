"""Says which program and which process this is, in the tags of every upload."""

import os
import sys

from .._version import VERSION
from . import ddtrace_service, hosting
from .parsers import trim
from .settings import Settings

PYTHON_VERSION = sys.version.split()[0]
GIT_URL = "git.repository_url"
GIT_COMMIT = "git.commit.sha"

_UNNAMED = "unnamed-python-service"
_NAMES = ("service", "env", "version")
_OTEL_SERVICE = "OTEL_SERVICE_NAME"
_OTEL_ATTRIBUTES = "OTEL_RESOURCE_ATTRIBUTES"
_MAX_TAG_BYTES = 200
_MAX_PROCESS_TAG_LENGTH = 100

# Keyed by pid, so that a forked child does not use its parent's id.
_runtime_ids: dict[int, str] = {}


def program_name() -> str | None:
    """The script's name without its suffix, or the name after -m. None for -c and the prompt."""
    arguments = getattr(sys, "argv", None) or [""]
    script = arguments[0]
    if script == "-m" and len(arguments) < len(sys.orig_argv):
        # Until the module has been found, only the original command line names it.
        typed = sys.orig_argv[-len(arguments)]
        module = typed.partition("m")[2] if typed.startswith("-") else typed
        return module.removesuffix(".__main__")
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is not None and spec.name != "__main__":
        return str(spec.name).removesuffix(".__main__")
    if script in ("", "-", "-c", "-m"):
        return None
    name = os.path.basename(script.removesuffix("__main__.py").rstrip("/"))
    return name.removesuffix(".py").strip(".") or None


def chosen_tags(settings: Settings, *, for_datadog: bool) -> dict[str, str]:
    """The tags that the user gave, with `service`, `env` and `version`.

    A profile must have the names that its traces have. So OpenTelemetry's variables beat Datadog's
    except at Datadog, though neither beats our own.
    """
    values, sources, environ = settings.values, settings.sources, settings.environ
    named = [(name, values[name], sources[name]) for name in _NAMES]
    named += [("service", trim(environ.get(_OTEL_SERVICE, "")), _OTEL_SERVICE)]
    given = [each for each in named if each[1]]
    given += [
        (k.strip(), v, source) for tags, source in settings.layers["tags"] for k, v in tags.items()
    ]
    if for_datadog and "DD_TAGS" in environ and ddtrace_service.is_present(environ):
        # ddtrace then does not look at the attributes.
        given = [each for each in given if each[0] not in _NAMES or each[2] != _OTEL_ATTRIBUTES]
    tags = {key.strip(): "" for key in values["tags"]}  # in their usual order
    winners: dict[str, str] = {}
    for key, value, source in given:
        is_otels_turn = not for_datadog and source.startswith("OTEL_")
        if key not in winners or (is_otels_turn and winners[key].startswith("DD_")):
            tags[key], winners[key] = value.strip(), source
    return {key: value for key, value in tags.items() if _clean(key) and _clean(value)}


def given_tags(settings: Settings, *, for_datadog: bool) -> dict[str, str]:
    """The tags that say what is being profiled. There is always a `service` tag."""
    tags = chosen_tags(settings, for_datadog=for_datadog)
    tags = {"service": tags.get("service") or _inferred_service(settings, for_datadog)} | tags
    if GIT_URL in tags:
        tags[GIT_URL] = _without_credentials(tags[GIT_URL])
    left_out = () if settings.has_git_tags else (GIT_URL, GIT_COMMIT)
    return {key: tags[key] for key in tags if key not in left_out}


def _inferred_service(settings: Settings, for_datadog: bool) -> str:
    """Decided once, as the application may change its folder or arguments before it forks."""
    environ, known = settings.environ, settings.inferred_services
    if for_datadog not in known:
        name = hosting.function_name(environ)
        if for_datadog and ddtrace_service.is_present(environ):
            name = (
                ddtrace_service.chosen() or name or ddtrace_service.infer(program_name(), environ)
            )
        else:
            name = name or program_name()
        known[for_datadog] = name or _UNNAMED
    return known[for_datadog]


def upload_tags(settings: Settings) -> str:
    """Datadog's `tags_profiler`: key:value pairs joined by commas, with no way to escape."""
    usual = {
        "python_main_package": main_package(settings) or "",
        "functionname": settings.environ.get("AWS_LAMBDA_FUNCTION_NAME", ""),
        **hosting.azure_tags(settings.environ),
    }
    is_musl = "musl" in getattr(sys.implementation, "_multiarch", "")
    fixed = {
        "language": "python",
        "runtime": "CPython",
        "runtime_version": PYTHON_VERSION,
        "runtime_platform": f"{os.uname().machine}-unknown-linux-{'musl' if is_musl else 'gnu'}",
        "runtime-id": runtime_id(),
        "process_id": str(os.getpid()),
        "profiler_version": VERSION,
    }
    tags = {
        _clean(key).replace(":", "_"): _clean(value)
        for key, value in (usual | given_tags(settings, for_datadog=True) | fixed).items()
    }
    joined = (
        truncate(f"{key}:{value}", _MAX_TAG_BYTES).rstrip(": ") for key, value in tags.items()
    )
    return ",".join(tag for tag in joined if ":" in tag)


def process_tags(settings: Settings) -> str:
    """Datadog's `process_tags`, which tell apart the programs of one service."""
    script = (getattr(sys, "argv", None) or [""])[0]
    is_module = script == "-m" or script.endswith("__main__.py")
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    tags = {
        "entrypoint.basedir": os.path.basename(os.path.dirname(script)),
        "entrypoint.name": program_name() or script,
        "entrypoint.type": "module" if is_module else "script",
        "entrypoint.workdir": os.path.basename(folder),
    }
    if "service" in chosen_tags(settings, for_datadog=True):
        tags["svc.user"] = "true"
    else:
        tags["svc.auto"] = _inferred_service(settings, True)
    plain = {
        key: "".join(c if c.isalnum() or c in "/._-" else "_" for c in value.lower())
        for key, value in tags.items()
    }
    return ",".join(f"{key}:{plain[key][:_MAX_PROCESS_TAG_LENGTH]}" for key in plain if plain[key])


def main_package(settings: Settings) -> str | None:
    """The installed distribution that is the application itself."""
    return _clean(trim(settings.environ.get("DD_MAIN_PACKAGE", ""))) or None


def truncate(text: str, max_bytes: int) -> str:
    """Truncates `text` to at most `max_bytes` of valid UTF-8."""
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore")


def forget_runtime_id() -> None:
    """For a forked child, which may have the pid of a dead ancestor or one in another namespace."""
    _runtime_ids.clear()


def _clean(text: str) -> str:
    safe = (char if char.isprintable() and char != "," else "_" for char in text.strip())
    return "".join(safe).strip(": ")


def _without_credentials(repository: str) -> str:
    scheme, mark, rest = repository.rpartition("://")
    return scheme + mark + rest.rpartition("@")[2]


def runtime_id() -> str:
    """This process's unique id, as the 32 hex digits of a UUID."""
    uuid4 = bytearray(os.urandom(16))
    uuid4[6] = uuid4[6] & 0x0F | 0x40
    uuid4[8] = uuid4[8] & 0x3F | 0x80
    return _runtime_ids.setdefault(os.getpid(), uuid4.hex())
