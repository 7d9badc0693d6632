"""Finds pprof files, and decompresses them one chunk at a time."""

import contextlib
import gzip
import importlib
import io
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from ..atomic_write import StrPath

MAX_BYTES = 512 << 20  # of the file, and of its content once decompressed

_CHUNK = 1 << 20
_SUFFIXES = (".pprof", ".prof", ".pb")
_PARTIAL = re.compile(r"\.\d+\.[0-9a-f]{16}\.partial$")  # a browser's downloads also end so
_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
_LZ4 = b"\x04\x22\x4d\x18"


class InputError(ValueError):
    """The file is too large, or cannot be decompressed. Its protobuf content is not at fault."""


@contextlib.contextmanager
def errors_in(path: str) -> Iterator[None]:
    """Puts the file's name, if there is one, before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}" if path else str(error)) from None


def find(paths: Iterable[StrPath]) -> list[str]:
    """The paths, with each folder replaced by the profiles in it. Raises OSError or ValueError."""
    found = []
    for given in paths:
        path = os.fspath(given)
        if not os.path.isdir(path):
            found.append(path)
            continue
        names = sorted(filter(_is_profile, os.listdir(path)))
        inside = list(filter(os.path.isfile, (os.path.join(path, name) for name in names)))
        if not inside:
            patterns = ", ".join(f"*{suffix}" for suffix in _SUFFIXES)
            raise ValueError(f"{path}: the folder holds no profile ({patterns}, or with .gz, .zst)")
        found += inside
    return found


def _is_profile(name: str) -> bool:
    plain = name.lower().removesuffix(".gz").removesuffix(".zst")
    return (plain.endswith(_SUFFIXES) or is_partial(name)) and not name.startswith(".")


def is_partial(path: str) -> bool:
    """Whether the name is one that the file destination gives to its open window."""
    return _PARTIAL.search(path) is not None


def read(path: str) -> bytes:
    """The file as it is stored. Raises OSError, or InputError past MAX_BYTES."""
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size, "the file")
        content = io.BytesIO()  # a pipe has no size to ask for
        content.writelines(_bounded(file, "the file"))
        return content.getvalue()


def decompress(data: bytes, progress: Callable[[float], object]) -> Generator[bytes]:
    """The content of gzipped, zstd or raw data. `progress` gets the fraction that is done."""
    packed = io.BytesIO(data)
    stream: io.BufferedIOBase = packed
    codec = ""
    damage: tuple[type[Exception], ...] = ()
    if data.startswith(_GZIP):
        codec, stream, damage = "gzip", gzip.GzipFile(fileobj=packed), (OSError, zlib.error)
    elif data.startswith(_ZSTD):
        zstd = _zstd()
        codec, stream, damage = "zstd", zstd.ZstdFile(packed), (zstd.ZstdError,)
    elif data.startswith(_LZ4):
        raise InputError("compressed with lz4; unpack it first, with `lz4 -d`")
    empty = True
    try:
        for chunk in _bounded(stream, "the unpacked size"):
            empty = False
            yield chunk
            progress(packed.tell() / len(data))
    except EOFError:
        raise InputError(f"cut short: the {codec} data ends early") from None
    except damage as error:
        raise InputError(f"damaged {codec} data: {error}") from None
    if empty:
        raise InputError("empty, so not a pprof profile")


def _zstd() -> Any:
    for name in ("compression.zstd", "backports.zstd"):
        try:
            return importlib.import_module(name)
        except ImportError:
            pass
    raise InputError(
        "compressed with zstd, which needs Python 3.14 or `pip install 'ddprof-native[zstd]'`"
    )


def _bounded(stream: io.BufferedIOBase, what: str) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        _check_size(size, what)
        yield chunk


def _check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} is over the limit of {MAX_BYTES >> 20} MiB")
