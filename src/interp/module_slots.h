/* module_slots.h: the module slots that only newer versions of CPython have. */
#pragma once

#include <Python.h>

/* Entries of a PyModuleDef_Slot array. A slot that this version lacks expands to the array's
 * terminator, so these must come last, and in this order. */
#ifdef Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED
#define SLOT_MAIN_INTERPRETER_ONLY                                                                 \
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED}
#else
#define SLOT_MAIN_INTERPRETER_ONLY {0}
#endif

#ifdef Py_MOD_GIL_NOT_USED
#define SLOT_NEEDS_NO_GIL {Py_mod_gil, Py_MOD_GIL_NOT_USED}
#else
#define SLOT_NEEDS_NO_GIL {0}
#endif
