"""Finds a library's version, and refuses one that is older than any that we test.

A newer one is tried, as its layout is checked when it is learnt.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# By package: the library's name, and its oldest version in docs/requests.md or endpoints.md.
OLDEST = {
    "aiohttp": ("aiohttp", "3.8.3"),
    "anyio": ("AnyIO", "3.0.0"),
    "asgiref": ("asgiref", "3.8.0"),
    "ddtrace": ("ddtrace", "2.0.0"),
    "django": ("Django", "3.2"),
    "eventlet": ("eventlet", "0.33.0"),
    "flask": ("Flask", "2.0.0"),
    "gevent": ("gevent", "23.9.0"),
    "greenlet": ("greenlet", "3.0.3"),
    "nest_asyncio": ("nest_asyncio", "1.4.3"),
    "sqlalchemy": ("SQLAlchemy", "1.4.3"),
    "starlette": ("Starlette", "0.17.1"),
    "trio": ("Trio", "0.19.0"),
}

_installed: dict[str, str] = {}  # by the package's path, as every start asks again


def numbers(version: str) -> tuple[int, ...]:
    """The release's three numbers: 3.1rc2 gives (3, 1, 0)."""
    end = len(version) - len(version.lstrip("0123456789."))
    return (*(int(part) for part in version[:end].split(".") if part), 0, 0, 0)[:3]


def describe(module: "ModuleType") -> str:
    """The library that a module belongs to and its version, or else the module's name."""
    package = module.__name__.partition(".")[0]
    if package not in OLDEST:
        return module.__name__
    return f"{OLDEST[package][0]} {version_of(package)}".rstrip()


def is_too_old(package: str) -> bool:
    """False if its version cannot be found."""
    return (0, 0, 0) < numbers(version_of(package)) < numbers(OLDEST[package][1])


def require(package: str) -> None:
    """Raises RuntimeError if the package is too old."""
    if is_too_old(package):
        raise RuntimeError(f"it is too old; we need {OLDEST[package][1]} or later")


def version_of(package: str) -> str:
    """Empty if it is not known, as in a bundle without metadata."""
    names = getattr(sys.modules.get(package), "__dict__", {})
    if "__version__" in names:  # some lack it, and others set it at the end of their import
        return str(names["__version__"])
    path = next(iter(names.get("__path__", ())), None) or names.get("__file__") or ""
    if path not in _installed:
        _installed[path] = _version_beside(path, package)
    return _installed[path]


def _version_beside(path: str, package: str) -> str:
    """Not importlib.metadata, which would load dozens of modules into the application."""
    try:
        entries = os.listdir(os.path.dirname(path))
    except OSError:
        return ""
    stems = (entry.rpartition(".")[0] for entry in entries if entry.endswith("-info"))
    found = (stem.split("-")[1] for stem in stems if stem.lower().startswith(f"{package}-"))
    return max(found, key=numbers, default="")  # `pip --target` leaves the old ones behind
