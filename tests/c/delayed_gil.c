/* delayed_gil.c: makes the extension wait before it takes the GIL back, in test_races.py.
 *
 * To TSan, asking for the GIL orders all that a thread has done before all that the next holder
 * does. Our calls without the GIL are so short that they would seldom overlap, and their races
 * would go unseen. A sleep orders nothing. The linker's --wrap option gives these two names.
 */
#include "os/clock.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage) */
void __real_PyEval_RestoreThread(void *thread_state);

void __wrap_PyEval_RestoreThread(void *thread_state)
{
    clock_sleep_ns(20 * NS_PER_MS);
    __real_PyEval_RestoreThread(thread_state);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage) */
