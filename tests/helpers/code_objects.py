"""Every function that the standard library has, for the tests of what decodes them."""

import importlib.machinery
import os
import sysconfig
import types
import warnings


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def standard_library():
    for folder, subfolders, files in os.walk(sysconfig.get_path("stdlib")):
        subfolders[:] = set(subfolders) - {"site-packages", "test", "tests", "idle_test"}
        for path in (os.path.join(folder, file) for file in files if file.endswith(".py")):
            with warnings.catch_warnings(action="ignore"):
                yield importlib.machinery.SourceFileLoader("module", path).get_code("module")
