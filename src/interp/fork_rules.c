#include "interp/cpython.h"

#include "interp/fork_rules.h"

bool fork_counts_threads_after_hooks(void)
{
    /* Py_Version is the running release, which may differ from the one we were built with. CPython
     * fixed the order in 3.14.1, and in a later patch release of 3.13. */
    return Py_Version >= 0x030D0000 && Py_Version < 0x030E0100;
}

bool fork_keeps_pending_calls(void)
{
    return !PY_AT_LEAST(13);
}

void fork_update_thread_id(void)
{
    PyThreadState_Get()->native_thread_id = PyThread_get_thread_native_id();
}
