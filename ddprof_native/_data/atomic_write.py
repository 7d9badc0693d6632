"""Writes a file so that a reader sees either all of it or what was there before."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, chunks: Iterable[bytes]) -> None:
    """Replaces the file at `path`. Raises OSError naming it."""
    if _is_special(path):
        with open(path, "wb") as file:
            file.writelines(chunks)
        return
    target = os.path.realpath(path)
    with _temporary_beside(target, shown=path) as temporary:
        with open(temporary, "xb") as file:
            file.writelines(chunks)
        os.replace(temporary, target)


def check_writable(path: StrPath) -> None:
    """Raises the OSError that a write would probably raise. It changes nothing."""
    if os.path.isdir(path) or os.fspath(path).endswith("/"):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    if not _is_special(path):
        read_clock_beside(path)


def read_clock_beside(path: StrPath) -> int:
    """The file system's clock at `path`, in nanoseconds. On a network, that is the server's.

    It uses a temporary file, as a reader may be waiting at `path`. Raises OSError naming `path`.
    """
    with (
        _temporary_beside(os.path.realpath(path), shown=path) as temporary,
        open(temporary, "xb") as file,
    ):
        return os.fstat(file.fileno()).st_ctime_ns


def _is_special(path: StrPath) -> bool:
    """Whether it is a pipe or a device, which a rename would replace with a plain file."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _temporary_beside(target: str, *, shown: StrPath) -> Iterator[str]:
    temporary = os.path.join(os.path.dirname(target), f".ddprof-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(shown)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
