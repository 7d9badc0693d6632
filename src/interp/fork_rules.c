#include "interp/cpython.h"

#include "interp/fork_rules.h"

#include "interp/current_thread.h"

bool fork_counts_threads_after_hooks(void)
{
    /* Py_Version is the running release, which may differ from the one we were built with. CPython
     * fixed the order in 3.14.1, and in a later patch release of 3.13. */
    return Py_Version >= 0x030D0000 && Py_Version < 0x030E0100;
}

bool fork_hands_over_pending_calls(void)
{
    return !PY_AT_LEAST(13);
}

bool fork_is_beneath(uintptr_t frame)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): our own thread's frames stand still */
    for (const py_frame *each = (const py_frame *)current_frame_address();
         each != NULL && frame != 0; each = each->previous) {
        if (ADDRESS(each->previous) == frame) {
            return true;
        }
    }
    return false;
}

void fork_renew_thread_id(void)
{
    PyThreadState_Get()->native_thread_id = PyThread_get_thread_native_id();
}
