"""The depth of the value stack, which no frame stores, is worked out right from the bytecode."""

import ctypes
import os
import sysconfig

import pytest
from code_objects import code_objects, standard_library
from support import ROOT, run

pytestmark = [pytest.mark.interpreter, pytest.mark.slow]

# The decoder, reading the interpreter's memory in place.
DEEPEST = """
#include "interp/stack/value_stack.c"
#include "interp/stack/bytecode.c"
#include "base/buffer.c"

void snapshot_reset(snapshot *snap, bool defer) {}
const void *snapshot_get(snapshot *snap, uintptr_t at, size_t size, size_t ahead)
{ return (void *)at; }
uintptr_t snapshot_word(snapshot *snap, uintptr_t at, size_t offset)
{ return word_at((void *)at, offset); }
uintptr_t object_field(snapshot *snap, uintptr_t at, const void *type, size_t offset)
{ return word_at((void *)at, offset); }
uint32_t code_stamp_renewed(uintptr_t code, uint32_t stamp) { return stamp; }
bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp) { return true; }

int deepest(PyObject *code)
{
    static decoded_code decoded;
    int most = -1;
    code_info info = {.address = ADDRESS(code), .units = Py_SIZE(code)};
    for (size_t i = code_decode(NULL, &info, &decoded) ? info.units : 0; i > 0; i--) {
        int depth = instructions_of(&decoded)[i - 1].depth;
        most = depth > most ? depth : most;
    }
    return most;
}
"""


def test_the_whole_standard_library_decodes_to_the_depths_that_the_compiler_found(tmp_path):
    """Decoding fails unless every way to an instruction gives it the same depth."""
    compiler = [*os.environ.get("CC", "cc").split(), "-O1", "-shared", "-fPIC", "-D_GNU_SOURCE"]
    compiler += [
        "-DPRIVATE_HEAP_USES_MALLOC",
        f"-I{ROOT}/src",
        f"-I{sysconfig.get_path('include')}",
    ]
    heap = [ROOT / "src/base/private_heap.c", ROOT / "src/os/pages.c"]
    run(*compiler, *heap, "-xc", "-", "-o", tmp_path / "deepest.so", input=DEEPEST)
    deepest = ctypes.PyDLL(tmp_path / "deepest.so", os.RTLD_LAZY).deepest
    deepest.argtypes = [ctypes.py_object]

    codes = [code for module in standard_library() for code in code_objects(module)]
    found = [(deepest(code), code) for code in codes if len(code.co_code) <= 2 << 16]
    assert [code for depth, code in found if not 0 <= depth <= code.co_stacksize] == []
    # 3.13 gives a slot to a function that needs none.
    exact = sum(code.co_stacksize in (depth, depth or 1) for depth, code in found)
    assert exact > 0.99 * len(found) > 10_000
