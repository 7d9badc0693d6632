/* address_space.h: the memory that the readers see while they are fuzzed.
 *
 * Random bytes would hardly ever pass the readers' type checks. So the address space is that of an
 * embedded interpreter, parked in the state that world.py builds, and the input says how to damage
 * it. The input is also mapped, at a fixed address, so that a damaged pointer can lead into bytes
 * that are wholly the fuzzer's.
 *
 * Ownership: one per process.
 * Threads:   only the fuzzer's.
 */
#pragma once

#include "base/snapshot.h"

/* Addresses that an input can name by number: types, singletons and the world's objects. */
void space_add_landmark(uintptr_t address);

/* Borrows the input until _leave(), which also frees every copy that snapshot_get() returned. */
void space_enter(const uint8_t *input, size_t size);
void space_leave(void);

/* For code that has the GIL in a real process, and so may trust what it reads. */
void space_set_undamaged(bool is_undamaged);
