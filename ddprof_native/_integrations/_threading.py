"""Shows the sampler where threading keeps its threads' names."""

from .. import _native
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@once_per_module
def attach(threading: "Any") -> None:
    """Raises RuntimeError if a name is not where we would look for it."""
    main = threading.main_thread()
    bootstrap = threading.Thread._bootstrap.__code__
    missing = _native.learn_threading(vars(threading), bootstrap, main, main.name)
    if missing:
        raise RuntimeError(f"cannot find {missing}")
