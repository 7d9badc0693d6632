"""Says which program and which process this is, in the tags of every upload."""

import os
import sys

from ._settings import Settings
from ._version import VERSION

_MAX_TAG_BYTES = 200

# By pid, so that a forked child does not pass for its parent.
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


def upload_tags(settings: Settings) -> str:
    """Datadog's `tags_profiler`: key:value pairs joined by commas, which has no escapes."""
    values = settings.values
    given = {name: values[name] for name in ("service", "env", "version") if values[name]}
    fixed = {
        "language": "python",
        "runtime": "CPython",
        "runtime_version": sys.version.split()[0],
        "runtime-id": _runtime_id(),
        "process_id": str(os.getpid()),
        "profiler_version": VERSION,
    }
    tags = {"service": _clean(program_name() or "unnamed-python-service")}
    for key, value in (values["tags"] | given | fixed).items():
        if _clean(key) and _clean(value):
            tags[_clean(key).replace(":", "_")] = _clean(value)
    cut = (_cut(f"{key}:{value}") for key, value in tags.items())
    return ",".join(tag for tag in cut if ":" in tag)


def forget() -> None:
    """For a forked child, whose pid may be that of an ancestor: dead, or in another namespace."""
    _runtime_ids.clear()


def _clean(text: str) -> str:
    safe = (char if char.isprintable() and char != "," else "_" for char in text.strip())
    return "".join(safe).strip(": ")


def _cut(tag: str) -> str:
    return tag.encode()[:_MAX_TAG_BYTES].decode(errors="ignore").rstrip(": ")


def _runtime_id() -> str:
    uuid4 = bytearray(os.urandom(16))
    uuid4[6] = uuid4[6] & 0x0F | 0x40
    uuid4[8] = uuid4[8] & 0x3F | 0x80
    return _runtime_ids.setdefault(os.getpid(), uuid4.hex())
