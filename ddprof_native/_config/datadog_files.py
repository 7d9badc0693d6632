"""Reads application_monitoring.yaml, where a Datadog Agent keeps DD_* variables for its host.

Only the flat mapping `apm_configuration_default` is read, which needs no YAML library.
"""

import os

# The environment beats the first file, and the second, which Fleet Automation writes, beats both.
LOCAL = "/etc/datadog-agent/application_monitoring.yaml"
MANAGED = "/etc/datadog-agent/managed/datadog-agent/stable/application_monitoring.yaml"

_SECTION = "apm_configuration_default"
_MAX_BYTES = 1 << 20


def apply(environ: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """Adds the files' variables to `environ`, and returns the file that each one came from."""
    given = {name for name, value in environ.items() if value}
    if "OTEL_SERVICE_NAME" in given:
        given.add("DD_SERVICE")
    paths = {}
    for path, stronger in ((LOCAL, given), (MANAGED, set[str]())):
        for name, value in _read(path, warnings).items():
            if name.startswith("DD_") and name not in stronger:
                environ[name], paths[name] = value, path
    return paths


def _read(path: str, warnings: list[str]) -> dict[str, str]:
    if not os.path.isfile(path):
        return {}
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB")
        lines = data.decode().removeprefix("\ufeff").splitlines()
    except (OSError, ValueError) as error:
        warnings.append(f"cannot read {path}: {error}")
        return {}

    found, section, unread = {}, "", []
    for number, line in enumerate(lines, 1):
        if line.strip() in ("", "---", "...") or line.lstrip().startswith("#"):
            continue
        key, colon, rest = line.partition(":")
        name, value = _scalar(key), _scalar(rest)
        if line[0] not in " \t-":
            section = name or ""
            is_read = bool(colon) and (
                section not in (_SECTION, "rules", "")
                or (section, value) == (_SECTION, "")
                or rest.strip() in ("{}", "[]")
            )
        elif section == _SECTION:
            is_read = bool(colon and name and name.isidentifier()) and value is not None
            if is_read and name and value:
                found[name] = value
        else:
            continue
        if not is_read:
            unread.append(number)
    if unread:
        warnings.append(
            f"line {unread[0]} of {path} is ignored: only `NAME: value` under {_SECTION} is read"
        )
    return found


def _scalar(typed: str) -> str | None:
    """A plain or quoted scalar, without its comment. None for any other YAML, or an escape."""
    typed = typed.strip()
    if typed[:1] in ('"', "'"):
        value, closed, after = typed[1:].partition(typed[0])
        return value if closed and "\\" not in value and after.lstrip()[:1] in "#" else None
    value = f" {typed}".partition(" #")[0].strip()
    return None if value.startswith(tuple("[{|>&*!")) else value
