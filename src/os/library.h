/* library.h: facts about the loaded object, a library or the program, that holds an address.
 *
 * Any thread may call, but not in a signal handler: both calls take the dynamic loader's lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool library_holds_both(uintptr_t one, uintptr_t other);

/* Whether it takes any of these functions from another library. `names` ends in NULL. True also for
 * code that is in no object, such as a ctypes callback, as that may call anything. */
bool library_may_call(uintptr_t address, const char *const *names);
