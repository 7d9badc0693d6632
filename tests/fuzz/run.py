"""Builds the fuzzers for this interpreter, and runs each for a while. `make fuzz` calls it."""

import argparse
import asyncio
import gzip
import importlib.util
import os
import platform
import random
import re
import struct
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ddprof_native import Profile, Profiler

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build/fuzz" / sysconfig.get_config_var("SOABI")
ROOMS = ["base", "capture", "context", "events", "interp", "memory", "os", "profile", "sampler"]
# Only the code that reads steers the fuzzer, not the tables and the harness that serve it.
GUIDED_ROOMS = ["capture", "control", "interp", "load", "sampler"]
CLANG = [
    *["clang", "-std=c11", "-D_GNU_SOURCE", "-g", "-O1", "-pthread"],
    *["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "-D__SANITIZE_ADDRESS__=1",  # as gcc defines it, and older clang does not
    "-DPRIVATE_HEAP_USES_MALLOC",  # so that leaks are found
]


def compile_object(source):
    target = BUILD / f"{source.parent.name}-{source.stem}.o"
    inputs = [source, Path(__file__), *ROOT.glob("src/**/*.h"), *HERE.glob("*.h")]
    if not target.exists() or any(p.stat().st_mtime >= target.stat().st_mtime for p in inputs):
        is_guided = any(source.is_relative_to(ROOT / "src" / room) for room in GUIDED_ROOMS)
        guided = ["-fsanitize=fuzzer-no-link"] * is_guided
        includes = [f"-I{ROOT}/src", "-isystem", BUILD, "-isystem", sysconfig.get_path("include")]
        subprocess.run([*CLANG, *guided, *includes, "-c", source, "-o", target], check=True)
    return target


def sources_in(*rooms):
    return [path for room in rooms for path in sorted(ROOT.glob(f"src/{room}/**/*.c"))]


def decoder_parts():
    """The sources and the linker's options for the pprof decoder, which needs no interpreter."""
    [schema] = ROOT.glob("src/**/profile.proto")
    protoc = ["protoc-c", f"--proto_path={schema.parent}", f"--c_out={BUILD}", schema]
    subprocess.run(protoc, check=True)
    return [*sources_in("base", "load", "os"), BUILD / "profile.pb-c.c"], ["-lprotobuf-c", "-lm"]


def reader_parts(name):
    """The sources and the linker's options for a reader of the interpreter's memory."""
    sources = sources_in(*ROOMS)
    libraries = sysconfig.get_config_var("LIBDIR")
    options = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lm"]
    library = f"python{sysconfig.get_config_var('LDVERSION')}"
    if not Path(libraries, f"lib{library}.so").exists():
        sys.exit(f"The fuzzers embed the interpreter, and this one has no lib{library}.so.")
    options.append(f"-l{library}")
    if name != "line_table":
        sources += [HERE / "world.c", HERE / "address_space.c"]
        options.append("-Wl,--wrap=safe_read,--wrap=snapshot_get,--wrap=current_task_ref")
    return sources, options


def build(name):
    if name == "request":
        sources, options = [ROOT / "src/control/protocol.c"], []
    else:
        sources, options = decoder_parts() if name == "pprof_decoder" else reader_parts(name)
    sources.append(HERE / f"fuzz_{name}.c")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_object, sources))
    subprocess.run(
        [*CLANG, "-fsanitize=fuzzer", *objects, *options, "-o", BUILD / name], check=True
    )
    return BUILD / name


def edits():
    """Lists of address_space.c's edits, aimed at pieces that a reader really asks for."""
    # On 3.14, these make a chunk's first copy fail under a generator, and its second succeed.
    yield bytes.fromhex("02001cda1c000000 e6000e0f32000000")
    yield bytes.fromhex("070027b729000000 af00167f29000000 3b000f6f27000000")
    choose = random.Random(1).randrange
    for _ in range(200):
        yield b"".join(
            struct.pack("<HBBi", choose(1 << choose(3, 10)), choose(40), choose(256), choose(64))
            for _ in range(choose(1, 6))
        )


def profiles():
    """A window as the profiler writes it, and as `Profile.save` does. Each is also unpacked."""
    with tempfile.TemporaryDirectory() as folder:
        with Profiler(output_prefix=f"{folder}/seed", max_frames=2):
            asyncio.run(asyncio.sleep(0.03))
        Profile.load(folder).save(f"{folder}/saved.pprof")
        packed = [path.read_bytes() for path in sorted(Path(folder).iterdir())]
    return [*packed, *map(gzip.decompress, packed)]


def requests():
    """One of each kind that the control socket takes."""
    for kind, milliseconds in [(1, 0), (2, 0), (3, 10_000), (4, 600_000)]:
        yield struct.pack("<6sBBQII", b"ddprof", 1, kind, 7, milliseconds, 0)


def fixed_layout():
    """Older sanitizers crash at start under the wider address randomisation of new kernels."""
    prefix = ["setarch", platform.machine(), "--addr-no-randomize"]
    works = subprocess.run(["env", *prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


def fuzz(name, arguments):
    """Returns whether the fuzzer found nothing."""
    corpus = BUILD / f"{name}-corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    if name == "pprof_decoder":
        command, seeds = [build(name)], profiles()
    elif name == "request":
        command, seeds = [build(name)], requests()
    elif name != "pprof":
        command, seeds = [build(name)], edits()
    elif importlib.util.find_spec("atheris"):
        command, seeds = [sys.executable, HERE / "fuzz_pprof.py"], profiles()
    else:
        print(f"{name}: skipped, as atheris does not support this interpreter")
        return True
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={arguments.seconds}", f"-seed={arguments.seed}", "-timeout=25"]
    options += ["-max_len=4096", f"-artifact_prefix={BUILD}/{name}-"]
    environment = os.environ | {
        "ASAN_OPTIONS": "detect_leaks=0",  # the interpreter's own would drown ours
        "PYTHONHASHSEED": "0",
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join(map(str, [HERE, ROOT, sysconfig.get_path("platlib")])),
    }
    result = subprocess.run(
        [*fixed_layout(), *command, *options, arguments.replay or corpus],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", result.stdout)
    if result.returncode == 0 and done:
        print(f"{name}: no fault in {done[1]} inputs, which reached {done[2]} edges", flush=True)
    else:
        print(
            f"{name}:", *(line for line in result.stdout.splitlines() if line[:1] != "#"), sep="\n"
        )
    return result.returncode == 0


def main():
    names = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="run only this fuzzer")
    parser.add_argument("--seconds", type=int, default=300, help="for each (default: 300)")
    parser.add_argument("--seed", type=int, default=0, help="libFuzzer's; 0 picks one")
    parser.add_argument("--replay", metavar="FILE", help="run one saved input, with --only")
    arguments = parser.parse_args()
    passed = [fuzz(name, arguments) for name in arguments.only or names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
