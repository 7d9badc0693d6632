"""`ddprof-native check`: the settings that a profiler would have here, and whether it works."""

import argparse
import difflib
import os
import platform
import sys
import sysconfig

from ..._config import ddtrace_service, destinations, hosting, process_identity, urls
from ..._config.settings import DEFAULT, PREFIX, TABLE, Settings
from ..._errors import ProfilerError
from ..._run import reexec
from ..._runtime import env_switch
from ..._version import VERSION
from ...reports._terminal import escape_controls

_MAX_ALIGNED_WIDTH = 44
_UNITS = {
    "upload_interval": " s",
    "upload_timeout": " s",
    "otlp_timeout": " s",
    "stall_threshold": " s",
    "rate": " Hz",
    "max_overhead": "%",
    "memory_interval": " bytes",
}


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Returns 1 if the profiler cannot sample here, or if a test upload fails."""
    parser.description = (
        "Shows each setting as this environment gives it, with its source and without credentials, "
        "and tries each kind of sampling on this interpreter. Exits 1 if the profiler cannot run, "
        "or if an upload fails."
    )
    parser.add_argument(
        "--upload", action="store_true", help="also send a test profile to each destination"
    )
    options = parser.parse_args(arguments)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]

    settings = Settings({}, os.environ)
    addresses = destinations.choose(settings)
    build = " free-threaded" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    python = f"CPython {platform.python_version()}{build} at {sys.executable}"
    print(escape_controls(f"ddprof-native {VERSION}, on {python}"))
    _show("Settings", [_setting(settings, row.name) for row in TABLE])
    warnings = list(settings.warnings)
    is_on, reason = env_switch.decide(warnings.append)
    _show("Warnings", [[text] for text in [*warnings, *_unknown_variables()]])
    _show("Start without code", [_switch_row(is_on, reason)])
    if not _show_features():
        return 1
    _show("CPU is sampled", [_cpu_row(settings)])
    _show("dump, top and record", [_control_row(settings)])
    if options.upload:
        is_any_disabled = any(problem.disables_destination for problem in settings.problems)
        return 0 if _show_uploads(addresses) and not is_any_disabled else 1
    rows = [[name, urls.public(address)] for name, address in addresses.items()]
    _show("Destinations (--upload tries them)", rows or [["none is on"]])
    return 0


def _setting(settings: Settings, name: str) -> list[str]:
    value, source = settings.shown(name), settings.sources[name]
    if isinstance(value, bool):
        text = str(value).lower()
    elif isinstance(value, int | float):
        text = f"{value:.12g}{_UNITS.get(name, '')}"
    elif isinstance(value, dict):
        text = ", ".join(f"{key}:{content}" for key, content in value.items())
    elif isinstance(value, frozenset):
        text = ", ".join(sorted(value))
    else:
        text = str(value or "")
    sources = [each for _, each in settings.layers.get(name, [(value, source)])]
    if name == "service":
        text = _service(settings)
        if source == DEFAULT and "service" in settings.values["tags"]:
            sources = ["tags"]
    files = {settings.files[n] for each in sources for n in each.split() if n in settings.files}
    return [name, text or "-", ", ".join(sources) + "".join(f" (in {f})" for f in sorted(files))]


def _service(settings: Settings) -> str:
    """A name that comes from the command line cannot be shown, as this is another program."""
    function = hosting.function_name(settings.environ)
    datadog, others = (
        process_identity.chosen_tags(settings, for_datadog=each).get("service", function)
        for each in (True, False)
    )
    script = "(the script's name)"
    others = others or script
    if not datadog:
        datadog = (
            "(as ddtrace infers it)" if ddtrace_service.is_present(settings.environ) else script
        )
    return datadog if datadog == others else f"{datadog}; {others} for OTLP and Pyroscope"


def _unknown_variables() -> list[str]:
    known = ["ENABLED", *(row.name.upper() for row in TABLE)]
    found = []
    for name in sorted(os.environ):
        key = name.upper().removeprefix(PREFIX)
        if name.upper().startswith(PREFIX) and name not in [PREFIX + each for each in known]:
            likely = "".join(
                f"; did you mean {PREFIX}{each}?"
                for each in difflib.get_close_matches(key, known, 1)
            )
            found.append(f"{name} is not a setting{likely}")
    return found


def _switch_row(is_on: bool, reason: str) -> list[str]:
    if is_on and not reexec.reads_startup_file():
        return ["off", f"{reason}, but ddprof_native.pth is not in site-packages"]
    return ["standby" if env_switch.is_standby() else "on" if is_on else "off", reason]


def _show_features() -> bool:
    try:  # the import fails if the extension does not load
        from .self_test import try_features

        works = try_features()
    except (ImportError, ProfilerError) as error:
        _show("On this interpreter", [["FAILED", str(error)]])
        return False
    _show("On this interpreter", [["ok" if ok else "MISSING", what] for what, ok in works.items()])
    return True


def _cpu_row(settings: Settings) -> list[str]:
    from ..._native import find_timer_obstacle

    if not settings.values["cpu_timers"]:
        return ["by ticks", f"cpu_timers is false ({settings.sources['cpu_timers']})"]
    if obstacle := find_timer_obstacle():
        return ["by ticks", obstacle]
    return ["by timers", "this kernel delivers their signal without interrupting a system call"]


def _control_row(settings: Settings) -> list[str]:
    from .self_test import try_control_socket

    if not settings.values["control"]:
        return ["off", f"control is false ({settings.sources['control']})"]
    if problem := try_control_socket(settings):
        return ["MISSING", problem]
    return ["ok", "a profiler or standby answers its own user and root, on a local socket"]


def _show_uploads(addresses: dict[str, str]) -> bool:
    from .upload import advice, send

    print("\nTest uploads" + ("" if addresses else "\n  FAILED  no destination is on"), flush=True)
    failures = 0
    for name, address in addresses.items():
        is_delivered, message = send(name)
        failures += not is_delivered
        lines = [f"{'ok' if is_delivered else 'FAILED':6}  {name}: {urls.public(address)}"]
        notes = [message] if is_delivered else [message, advice(name, message)]
        lines += [f"{'':8}{note}" for note in notes if note]
        print("\n".join(f"  {escape_controls(line)}" for line in lines), flush=True)
    return bool(addresses) and not failures


def _show(title: str, rows: list[list[str]]) -> None:
    if not rows:
        return
    rows = [list(map(escape_controls, row)) for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _MAX_ALIGNED_WIDTH), default=0)
        for column in zip(*rows, strict=True)
    ]
    lines = ("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows)
    print("", title, *lines, sep="\n", flush=True)
