"""Runs each measurement in a new process, in one of the environments that the Makefile sets up."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
OURS = "ours"
INTERPRETERS = ("3.11", "3.12", "3.13", "3.14", "3.15", "3.14t")

# Only a hang should reach this, however busy the machine.
PATIENCE = 300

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


@contextlib.contextmanager
def started(
    *command: object, env: Mapping[str, str] | None = None, stderr: int | None = None
) -> Iterator["subprocess.Popen[str]"]:
    """A process with pipes and no inherited profiler setting, which ends with the block."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    # In an empty directory, whatever a profiler writes is easy to find and is removed.
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [str(word) for word in command],
            env={**kept, "PYTHONPATH": f"{ROOT}:{HERE}", "NO_COLOR": "1", **(env or {})},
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
    """The command that calls `module.function`, with arguments and a result that JSON can hold."""
    return [python, HERE / "children.py", function, json.dumps(arguments)]


def call(
    python: Path, function: str, *arguments: object, env: Mapping[str, str] | None = None
) -> Any:
    """Calls `module.function` in a new process. Raises Failed."""
    with started(*command(python, function, *arguments), env=env) as process:
        try:
            output, _ = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failed(f"{function} took more than {PATIENCE} s") from None
    if process.returncode:
        raise Failed(f"{function} ended with status {process.returncode}")
    return json.loads(output.splitlines()[-1])


def progress(message: str) -> None:
    """Keeps stdout for the Markdown."""
    print(message, file=sys.stderr, flush=True)


def _main(function: str, arguments: str) -> None:
    module, _, name = function.partition(".")
    print(json.dumps(getattr(__import__(module), name)(*json.loads(arguments))), flush=True)
    os._exit(0)  # an orderly end of 100,000 tasks takes longer than measuring them


if __name__ == "__main__":
    _main(*sys.argv[1:])
