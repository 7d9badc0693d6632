"""Builds the C units and the extension with sanitizers, for any number of pytest workers at once.

Each product is named by a digest of all that went into it, and is made once, under a file lock.
"""

import fcntl
import functools
import hashlib
import os
import platform
import re
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT, run

SRC = ROOT / "src"
BUILD = ROOT / "build/c-units"

CC = os.environ.get("CC", "cc").split()
# -O0 compiles in half the time of -O1, and removes no access that a sanitizer should check.
# -g1 is enough for the lines in a report.
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-O0", "-g1", "-pipe"]
FLAGS += ["-fPIC", "-fvisibility=hidden", "-pthread"]
# So that leaks are found, and no race is hidden by the order that the heap's atomics impose. No
# unit starts a CPU timer, and TSan holds a signal back until its thread is outside malloc().
FLAGS += ["-DPRIVATE_HEAP_USES_MALLOC"]
LIBRARIES = ["-lprotobuf-c", "-lcurl", "-lz", "-lm"]
SANITIZERS = {
    "asan": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    # gcc warns that TSan does not model fences. That can only add reports, never hide one.
    "tsan": ["-fsanitize=thread", "-Wno-tsan", "-Wno-unknown-warning-option"],
}
SANITIZERS["tsan"].append("-D__SANITIZE_THREAD__=1")  # as gcc defines it, and clang does not


@functools.cache
def tool_versions():
    return [run(*tool, "--version").stdout for tool in (CC, ["protoc-c"])]


def cached(name, inputs, make):
    """The path of a file or folder that depends only on `inputs`. `make(path)` creates it."""
    digest = hashlib.sha256(repr([tool_versions(), inputs]).encode()).hexdigest()
    target = BUILD / f"{digest[:16]}-{name}"
    if not target.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with open(f"{target}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                unfinished = Path(f"{target}.{os.getpid()}")
                make(unfinished)
                unfinished.replace(target)
    return target


@functools.cache
def generated():
    """The folder of the code that protoc-c makes from our schemas."""
    schemas = sorted(SRC.rglob("*.proto"))

    def generate(folder):
        folder.mkdir()
        for schema in schemas:
            run("protoc-c", f"--proto_path={schema.parent}", f"--c_out={folder}", schema)

    return cached("protobuf", [(path.name, path.read_text()) for path in schemas], generate)


text_of = functools.cache(Path.read_text)


@functools.cache
def included_by(path):
    """Our headers that a file names, even under a false #if. The preprocessor is far slower."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text_of(path), re.MULTILINE)
    places = [folder / name for name in names for folder in (path.parent, SRC, generated())]
    return [place for place in places if place.exists()]


def reachable(start, neighbours):
    found, pending = {start}, [start]
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return sorted(found)


@functools.cache
def uses_python(source):
    return any("<Python.h>" in text_of(path) for path in reachable(source, included_by))


@functools.cache
def implementations_of(path):
    """A header's own source, and the sources in or below its folder that have no header."""
    own = path.with_suffix(".c")
    if path.suffix != ".h" or not own.exists() or uses_python(own):
        return []
    others = [c for c in path.parent.rglob("*.c") if not c.with_suffix(".h").exists()]
    return [own, *(source for source in others if not uses_python(source))]


def compiled(source, sanitizer):
    command = [*CC, *FLAGS, *SANITIZERS[sanitizer], f"-I{SRC}", f"-I{generated()}", "-c", source]
    inputs = [text_of(path) for path in reachable(source, included_by)]
    if uses_python(source):  # the other objects are shared by all interpreters
        command.append(f"-I{sysconfig.get_path('include')}")
        inputs.append(sys.version)
    return cached(f"{source.stem}.o", [command, inputs], lambda path: run(*command, "-o", path))


def compile_all(sources, sanitizer):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda source: compiled(source, sanitizer), sources))


def linked(name, arguments, sanitizer):
    command = [*CC, *FLAGS, *SANITIZERS[sanitizer], *arguments, *LIBRARIES]
    return cached(name, command, lambda path: run(*command, "-o", path))


def files_of(unit):
    """The unit, the headers that it leads to, and the sources that implement them."""
    return reachable(unit, lambda path: included_by(path) + implementations_of(path))


def build_unit(source, sanitizer):
    """An archive lets the linker leave out the objects that the unit does not use."""
    others = [path for path in files_of(source) if path.suffix == ".c" and path != source]
    main, *objects = compile_all([source, *others], sanitizer)
    archive = cached("parts.a", objects, lambda path: run("ar", "rcsT", path, *objects))
    return linked(source.stem, [main, archive], sanitizer)


def build_tsan_extension():
    sources = [*SRC.rglob("*.c"), *generated().glob("*.c"), ROOT / "tests/c/delayed_gil.c"]
    options = ["-shared", "-Wl,--wrap=PyEval_RestoreThread"]
    return linked("extension.so", [*options, *compile_all(sorted(sources), "tsan")], "tsan")


@functools.cache
def fixed_layout():
    """Older sanitizers crash at start under the wider address randomisation of new kernels."""
    prefix = ["setarch", platform.machine(), "--addr-no-randomize"]
    return prefix if run("env", *prefix, "true", status=None).returncode == 0 else []
