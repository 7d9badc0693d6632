"""Compiles the small C libraries that tests load into a child process."""

import os
import sysconfig

from support import run


def build_library(source, folder):
    library = folder / f"{source.stem}.so"
    flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-O1", "-fPIC", "-shared"]
    flags.append(f"-I{sysconfig.get_path('include')}")
    run(*os.environ.get("CC", "cc").split(), *flags, source, "-o", library, "-ldl")
    return library
