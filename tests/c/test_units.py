"""Builds each tests/c/test_*.c with the rooms that know nothing of Python, under sanitizers."""

import functools
import hashlib
import os
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, run

CC = os.environ.get("CC", "cc").split()
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g", "-O1", "-pthread"]
LIBRARIES = ["-lprotobuf-c", "-lcurl", "-lz", "-lm"]
SANITIZERS = {
    "asan": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    # gcc warns that TSan does not model fences. That can only add reports, never hide one.
    "tsan": ["-fsanitize=thread", "-Wno-tsan", "-Wno-unknown-warning-option"],
}
SOURCES = [
    "src/base/*.c",
    "src/context/ended_requests.c",
    "src/context/job_origin.c",
    "src/context/queued_jobs.c",
    "src/context/running_jobs.c",
    "src/export/**/*.c",
    "src/interp/stack/line_table.c",
    "src/memory/byte_countdown.c",
    "src/memory/listeners.c",
    "src/memory/live_blocks.c",
    "src/os/*.c",
    "src/profile/*.c",
    "src/recorder/pacer.c",
]
BUILD = ROOT / "build/c-units"


def compile_cached(source, sanitizer):
    """Objects are named by the preprocessed text, so that a change to any header is noticed."""
    command = [*CC, *FLAGS, *SANITIZERS[sanitizer], f"-I{ROOT}/src", f"-I{BUILD}", source]
    digest = hashlib.sha256(repr([command, run(*command, "-E").stdout]).encode()).hexdigest()
    target = BUILD / f"{source.stem}-{sanitizer}-{digest[:16]}.o"
    if not target.exists():
        unfinished = target.with_suffix(f".{os.getpid()}")
        run(*command, "-c", "-o", unfinished)
        unfinished.replace(target)
    return target


@functools.cache
def core_objects(sanitizer):
    BUILD.mkdir(parents=True, exist_ok=True)
    sources = [path for pattern in SOURCES for path in sorted(ROOT.glob(pattern))]
    for schema in ROOT.glob("src/**/*.proto"):
        run("protoc-c", f"--proto_path={schema.parent}", f"--c_out={BUILD}", schema)
        sources.append(BUILD / f"{schema.stem}.pb-c.c")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda source: compile_cached(source, sanitizer), sources))


@functools.cache
def fixed_layout():
    """Older sanitizers crash at start under the wider address randomisation of new kernels."""
    prefix = ["setarch", platform.machine(), "--addr-no-randomize"]
    return prefix if run("env", *prefix, "true", status=None).returncode == 0 else []


@pytest.mark.parametrize("sanitizer", SANITIZERS)
@pytest.mark.parametrize("source", sorted(ROOT.glob("tests/c/test_*.c")), ids=lambda p: p.stem)
def test_c_unit(source, sanitizer, tmp_path):
    objects = [*core_objects(sanitizer), compile_cached(source, sanitizer)]
    executable = tmp_path / source.stem
    run(*CC, *FLAGS, *SANITIZERS[sanitizer], *objects, *LIBRARIES, "-o", executable)
    (scratch := tmp_path / "scratch").mkdir()
    run(*fixed_layout(), executable, cwd=scratch)
