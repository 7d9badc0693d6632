"""Replaces this process with a new python that has the same flags, and loads the profiler first.

Only a real start of the interpreter gives a program the same modules, stack and exit behaviour that
it would have without us.
"""

import contextlib
import os
import site
import sys
from typing import NoReturn

_STARTUP_FILE = "ddprof_native.pth"


def why_impossible() -> str | None:
    """The reason why the new python would not load the profiler, or None if it would."""
    if sys.flags.no_site:
        return "python's -S keeps the profiler out of the program"
    if sys.flags.ignore_environment and not reads_startup_file():
        return f"{_STARTUP_FILE} is not in site-packages, and -E and -I leave no other way in"
    return None


def exec_python(words: list[str], variables: dict[str, str]) -> NoReturn:
    """Executes `python WORDS`, with `variables` added to the environment. Raises OSError."""
    environment = {**os.environ, **variables}
    _undo_locale_coercion(environment)
    if not reads_startup_file():  # as after `pip install --target`
        folders = [os.path.join(os.path.dirname(__file__), "startup"), os.getenv("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execve(sys.executable, [sys.executable, *_flags(), *words], environment)


def _flags() -> list[str]:
    """The interpreter's own flags: the words between `python` and our command's name."""
    *flags, name = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if name.startswith("-"):  # joined to the flags, as in -Imddprof_native
        flags.append(name.partition("m")[0] + "m")
    if flags and flags[-1].startswith("-") and sys.modules["__main__"].__spec__ is not None:
        flags[-1] = flags[-1].removesuffix("m")
    return [flag for flag in flags if flag not in ("-", "--")]


def reads_startup_file() -> bool:
    """Whether ddprof_native.pth is in a folder that `site` reads."""
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return any(os.path.exists(os.path.join(folder, _STARTUP_FILE)) for folder in folders)


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """In the C locale python sets LC_CTYPE, which would keep the new python out of UTF-8 mode."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = map(os.fsdecode, file.read().split(b"\0"))
        original = dict(entry.split("=", 1) for entry in entries if entry.startswith("LC_CTYPE="))
        environment.pop("LC_CTYPE", None)
        environment.update(original)
