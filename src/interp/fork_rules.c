#include "interp/cpython.h"

#include "interp/fork_rules.h"

bool fork_keeps_pending_calls(void)
{
    return !PY_AT_LEAST(13);
}

void fork_update_thread_id(void)
{
    PyThreadState_Get()->native_thread_id = PyThread_get_thread_native_id();
}
