"""The name that ddtrace infers for a service that has none, so that traces and profiles meet.

We usually start before ddtrace is imported, so we work out what it will choose.
tests/api/test_beside_ddtrace.py compares the two.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def is_present(environ: "Mapping[str, str]") -> bool:
    """Whether this program has ddtrace, or is about to have it injected."""
    return _is_preloaded(environ) or "ddtrace" in sys.modules or bool(_find("ddtrace", []))


def chosen() -> str | None:
    """The name that an imported ddtrace has, which the application may have set in code."""
    name = getattr(getattr(sys.modules.get("ddtrace"), "config", None), "service", None)
    return name if isinstance(name, str) else None


def infer(module: str | None, environ: "Mapping[str, str]") -> str | None:
    """ddtrace goes by the first argument that is a path. `module` is the one after python's -m."""
    arguments = list(getattr(sys, "argv", None) or [])
    folders = [] if _is_preloaded(environ) else ["."]  # python adds it after start-up
    if arguments[:1] == ["-m"] and module and folders:  # by then, argv will name its file
        arguments[0] = _find(module, folders, ("/__main__.py", ".py")) or "-m"
    arguments = [word for word in arguments if not _is_command(word)]
    try:
        # A word after a flag may be the flag's value, so it counts only on the second pass.
        return _scan(arguments, folders, False) or _scan(arguments, folders, True)
    except OSError:
        return None


def _is_preloaded(environ: "Mapping[str, str]") -> bool:
    """Whether ddtrace is imported as python starts, by ddtrace-run or by Datadog's injector."""
    is_run = "ddtrace/bootstrap" in environ.get("PYTHONPATH", "")
    return is_run or bool(environ.get("DD_INJECTION_ENABLED"))


def _is_command(word: str) -> bool:
    """An interpreter, or a file somewhere beneath a folder such as bin or sbin."""
    *folders, name = os.path.normpath(word).split("/")
    if name.rstrip("0123456789.") == "python":
        return True
    return any(folder.endswith("bin") for folder in folders) and os.path.isfile(word)


def _scan(arguments: list[str], folders: list[str], takes_values: bool) -> str | None:
    follows_flag = follows_m = False
    for word in arguments:
        if follows_m and _find(word, folders, ("/", ".py")):
            return word
        is_flag = word.startswith("-") and not word.startswith("--ddtrace")
        is_skipped = is_flag or "=" in word or (follows_flag and not takes_values)
        if not is_skipped and os.path.exists(word or "."):
            path = os.path.realpath(word)
            return _name_of(path if os.path.isdir(path) else os.path.dirname(path))
        follows_flag, follows_m = is_flag, follows_m or word == "-m"
    return None


def _name_of(folder: str) -> str:
    """A package's dotted name, or else the highest of the unbroken line of folders with code."""
    names: list[str] = []
    top = folder
    while top != "/" and os.path.exists(f"{top}/__init__.py"):
        top, name = os.path.split(top)
        names.insert(0, name)
    if names:
        return ".".join(names)
    name = os.path.basename(top)
    while top != "/" and any(file.endswith(".py") for file in os.listdir(top)):
        top, name = os.path.split(top)
    return name


def _find(module: str, first: list[str], ends: tuple[str, ...] = ("/__init__.py",)) -> str | None:
    """Finds a module's source without importing its packages, which would run their code."""
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    stems = (os.path.join(str(each), *module.split(".")) for each in (*first, *sys.path))
    return next(filter(os.path.exists, (stem + end for stem in stems for end in ends)), None)
