"""Builds the one C extension, and installs the start-up file beside the package."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError, PlatformError

GENERATED = Path("build/generated")
STARTUP_FILE = Path("ddprof_native/ddprof_native.pth")
C_FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fvisibility=hidden", "-pthread"]

# What provides each build dependency, in the order of INSTALLERS.
INSTALLERS = {"apt-get": "apt-get install", "dnf": "dnf install", "apk": "apk add"}
COMPILER = ("build-essential", "gcc", "build-base")
PROTOC = ("protobuf-c-compiler", "protobuf-c-compiler", "protobuf-c-compiler")
HEADERS = {
    "Python.h": ("python3-dev", "python3-devel", "python3-dev"),
    "protobuf-c/protobuf-c.h": ("libprotobuf-c-dev", "protobuf-c-devel", "protobuf-c-dev"),
    "curl/curl.h": ("libcurl4-openssl-dev", "libcurl-devel", "curl-dev"),
    "zlib.h": ("zlib1g-dev", "zlib-devel", "zlib-dev"),
}


def check_interpreter() -> None:
    """The sampler reads the interpreter's memory, so it must never guess at an unknown one."""
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    oldest = (3, 14) if free_threaded else (3, 11)
    bits = sys.maxsize.bit_length() + 1
    if (sys.implementation.name, sys.platform, bits) != (
        "cpython",
        "linux",
        64,
    ) or not oldest <= sys.version_info[:2] <= (3, 15):
        sys.exit(
            "ddprof-native needs CPython 3.11 to 3.15 (free-threaded: 3.14 or 3.15) on 64-bit "
            f"Linux. This is {'free-threaded ' if free_threaded else ''}"
            f"{platform.python_implementation()} {platform.python_version()} "
            f"on {bits}-bit {platform.system()}."
        )


def missing_packages_error(missing: dict[str, tuple[str, str, str]]) -> PlatformError:
    """Names what is missing, and the command that installs it on this system."""
    commands = {
        tool: " ".join(["sudo", command, *(names[column] for names in missing.values())])
        for column, (tool, command) in enumerate(INSTALLERS.items())
    }
    usable = [command for tool, command in commands.items() if shutil.which(tool)]
    return PlatformError(
        f"ddprof-native cannot be built without {', '.join(missing)}. Install with:\n    "
        + "\n    ".join(usable or commands.values())
    )


def is_current(target: Path, inputs: list[Path]) -> bool:
    """Whether `target` exists and is newer than all of `inputs`."""
    try:
        built = target.stat().st_mtime_ns
        return all(path.stat().st_mtime_ns < built for path in inputs)
    except FileNotFoundError:
        return False


def generate_protobuf_code() -> list[Path]:
    """Runs protoc-c on the schemas that changed, and returns all the generated sources."""
    GENERATED.mkdir(parents=True, exist_ok=True)
    sources = []
    for schema in sorted(Path("src").rglob("*.proto")):
        source = GENERATED / f"{schema.stem}.pb-c.c"
        if not is_current(source, [schema]):
            command = ["protoc-c", f"--proto_path={schema.parent}", f"--c_out={GENERATED}", schema]
            if subprocess.run(command, check=False).returncode:
                raise CompileError(f"protoc-c failed on {schema}")
        sources.append(source)
    return sources


class BuildExtension(build_ext):
    """Compiles in parallel, and only the objects whose source, headers or flags changed."""

    def build_extension(self, ext: Extension) -> None:
        """Brings the objects up to date and links them."""
        command = [
            *self.compiler.compiler_so,
            *C_FLAGS,
            *(f"-I{folder}" for folder in ["src", GENERATED, *self.include_dirs]),
        ]
        self.check_system_packages(command)
        fingerprint = hashlib.sha256(repr([command, sys.version]).encode()).hexdigest()[:12]
        folder = Path("build/objects", f"{sysconfig.get_config_var('SOABI')}-{fingerprint}")
        sources = [*map(Path, ext.sources), *generate_protobuf_code()]
        objects = [folder / source.with_suffix(".o") for source in sources]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            compiled = list(pool.map(self.compile, [command] * len(sources), sources, objects))
        if not all(compiled):
            failed = [str(source) for source, ok in zip(sources, compiled, strict=True) if not ok]
            raise CompileError(f"could not compile {', '.join(failed)}")

        # Patch releases share the module's file name but not its objects, so always link.
        module = Path(self.get_ext_fullpath(ext.name))
        module.unlink(missing_ok=True)
        self.compiler.link_shared_object(
            [str(path) for path in objects],
            str(module),
            libraries=ext.libraries,
            extra_postargs=["-pthread"],
        )

    def compile(self, command: list[str], source: Path, target: Path) -> bool:
        """Brings one object up to date. False if the compiler failed."""
        rule = target.with_suffix(".d")
        if rule.exists() and not self.force:
            inputs = rule.read_text().replace("\\\n", " ").partition(": ")[2].split()
            if inputs and is_current(target, [Path(name) for name in inputs]):
                return True
        target.parent.mkdir(parents=True, exist_ok=True)
        print(f"compiling {source}", flush=True)
        arguments = [*command, "-MMD", "-MF", rule, "-c", source, "-o", target]
        return subprocess.run(arguments, check=False).returncode == 0

    def check_system_packages(self, command: list[str]) -> None:
        """Fails with one message for all that is missing, ahead of pages of compiler errors."""
        missing = {} if shutil.which("protoc-c") else {"protoc-c": PROTOC}
        if not shutil.which(command[0]):
            raise missing_packages_error({f"a C compiler ({command[0]})": COMPILER} | missing)
        with tempfile.TemporaryDirectory() as scratch:
            probe = Path(scratch, "probe.c")
            for header, packages in HEADERS.items():
                probe.write_text(f"#if !__has_include(<{header}>)\n#error\n#endif\n")
                if subprocess.run([*command, "-E", probe], capture_output=True).returncode:
                    missing[header] = packages
        if missing:
            raise missing_packages_error(missing)


class BuildPackage(build_py):
    """Puts the .pth file at the wheel's root: pip then records it, and so also removes it."""

    def run(self) -> None:
        """Builds the package, then adds the start-up file."""
        super().run()
        # An editable wheel leaves out the build folder, and is assembled in install_lib.
        root = self.build_lib
        if self.editable_mode:
            root = self.get_finalized_command("install").install_lib
        self.mkpath(root)
        self.copy_file(str(STARTUP_FILE), os.path.join(root, STARTUP_FILE.name))


check_interpreter()
setup(
    ext_modules=[
        Extension(
            "ddprof_native._native",
            sources=sorted(str(path) for path in Path("src").rglob("*.c")),
            libraries=["protobuf-c", "curl", "z", "m"],
        )
    ],
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPackage},
)
