"""Says which program and which process this is, in the tags of every upload."""

import os
import sys

from .._version import VERSION
from .parsers import FALSE_WORDS, trim
from .settings import Settings

PYTHON_VERSION = sys.version.split()[0]
GIT_URL = "git.repository_url"
GIT_COMMIT = "git.commit.sha"

_UNNAMED = "unnamed-python-service"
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


def given_tags(settings: Settings) -> dict[str, str]:
    """The user's tags, which go to every destination. There is always a `service` tag."""
    values = settings.values
    named = {name: values[name] for name in ("service", "env", "version") if values[name]}
    tags = {"service": program_name() or _UNNAMED}
    for key, value in (values["tags"] | named).items():
        if _clean(key) and _clean(value):
            tags[key.strip()] = value.strip()
    if GIT_URL in tags:
        tags[GIT_URL] = _without_credentials(tags[GIT_URL])
    switch = trim(settings.environ.get("DD_TRACE_GIT_METADATA_ENABLED", "")).lower()
    if switch in FALSE_WORDS:
        return {key: tags[key] for key in tags if key not in (GIT_URL, GIT_COMMIT)}
    return tags


def upload_tags(settings: Settings) -> str:
    """Datadog's `tags_profiler`: key:value pairs joined by commas, with no way to escape."""
    usual = {
        "python_main_package": main_package(settings) or "",
        "functionname": settings.environ.get("AWS_LAMBDA_FUNCTION_NAME", ""),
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
        for key, value in (usual | given_tags(settings) | fixed).items()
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
    if settings.values["service"] or settings.values["tags"].get("service"):
        tags["svc.user"] = "true"
    else:
        tags["svc.auto"] = program_name() or _UNNAMED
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
