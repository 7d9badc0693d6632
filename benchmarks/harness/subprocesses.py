"""Runs each measurement in a new process, in one of the environments that the Makefile sets up."""

import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
OURS = "ours"
INTERPRETERS = ("3.11", "3.12", "3.13", "3.14", "3.15", "3.14t")

# Only a hang should reach this, however busy the machine.
TIMEOUT = 300

_SETTINGS = ("DD_", "_DD_", "OTEL_", "DDPROF_", "_DDPROF_", "PYROSCOPE_", "AUSTIN_")


class Failed(Exception):
    """A measurement could not be taken. The message says why."""


def program(interpreter: str, name: str = "python", *, peers: bool = False) -> Path:
    """A program of the interpreter's plain environment, or of the one that has the peers."""
    environment = f"bench-{interpreter}" if peers else interpreter
    path = ROOT / ".envs" / environment / "bin" / name
    if not path.exists():
        target = "bench-env" if peers else "build"
        raise Failed(f"{path.relative_to(ROOT)} is missing: run `make {target} PY={interpreter}`")
    return path


def programs_environment(interpreter: str) -> dict[str, str]:
    """The same libraries for every profiler, and the same layout of their sets and dicts."""
    libraries = ROOT / ".envs" / interpreter / "programs"
    if not libraries.exists():
        missing = libraries.relative_to(ROOT)
        raise Failed(f"{missing} is missing: run `make programs PY={interpreter}`")
    return {"PYTHONPATH": f"{ROOT}{os.pathsep}{libraries}", "PYTHONHASHSEED": "0"}


@contextlib.contextmanager
def started(
    *command: object, env: Mapping[str, str] | None = None, stderr: int | None = None
) -> Iterator["subprocess.Popen[str]"]:
    """A process with pipes and no inherited profiler setting, which ends with the block."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    # In a directory of its own, whatever a profiler writes is easy to find and is removed.
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [str(word) for word in command],
            env={**kept, "PYTHONPATH": str(ROOT), "NO_COLOR": "1", **(env or {})},
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def command(python: Path, function: str, *arguments: object) -> list[object]:
    """The command that calls `folder.module.function`. Its arguments and result travel as JSON."""
    return [python, Path(__file__).resolve(), function, json.dumps(arguments)]


def call(
    python: Path, function: str, *arguments: object, env: Mapping[str, str] | None = None
) -> Any:
    """Calls `folder.module.function` in a new process. Raises Failed."""
    with started(*command(python, function, *arguments), env=env) as process:
        return json.loads(output(process, function).splitlines()[-1])


def output(process: "subprocess.Popen[str]", name: str, *, statuses: Container[int] = (0,)) -> str:
    """Waits for a process, and returns what it wrote to its pipes. Raises Failed."""
    try:
        out, errors = process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise Failed(f"{name} took more than {TIMEOUT} s") from None
    if process.returncode not in statuses:
        cause = f": {errors.strip().splitlines()[0]}" if errors and errors.strip() else ""
        raise Failed(f"{name} ended with status {process.returncode}{cause}")
    return out + (errors or "")


def figure(pattern: str, text: str) -> float:
    """The number that a pattern's group finds in a program's output. Raises Failed."""
    if match := re.search(pattern, re.sub(r"\x1b\[[\d;]*m", "", text)):
        return float(match[1].replace(",", ""))
    raise Failed(f"no {pattern!r} in the output {text[-200:]!r}")


def progress(message: str) -> None:
    """Keeps stdout for the Markdown."""
    print(message, file=sys.stderr, flush=True)


def _main(function: str, arguments: str) -> None:
    module, _, name = function.rpartition(".")
    result = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*json.loads(arguments))
    print(json.dumps(result), flush=True)
    os._exit(0)  # an orderly end of 100,000 tasks takes longer than measuring them


if __name__ == "__main__":
    _main(*sys.argv[1:])
