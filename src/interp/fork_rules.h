/* fork_rules.h: how each version of CPython behaves around a fork. Needs the GIL. */
#pragma once

#include <stdbool.h>

/* Whether pending calls work in a child that was forked by a thread other than the main one. From
 * 3.13 CPython may signal them to the old main thread's state, which the fork has freed. */
bool fork_keeps_pending_calls(void);

/* After a fork from C the thread state has the parent's thread id, so its CPU clock is lost. */
void fork_update_thread_id(void);
