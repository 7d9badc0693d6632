/* layout.h: where the running interpreter keeps what we read, learnt and checked at start.
 *
 * Ownership: one per process, for the main interpreter. It keeps the objects that it names alive.
 * Threads:   written with the GIL, before any sampler starts; then only read.
 * Fork:      still true in the child.
 * Limits:    the minor version of CPython that we were built for.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A dictionary key that is found by its address: an interned string, or any object hashed by
 * identity. With no address, an int that is found by its hash. */
typedef struct {
    uintptr_t address;
    uint64_t hash;
} dict_key;

typedef struct {
    uintptr_t interpreter;
    uintptr_t thread_list; /* the next thread id, and the newest thread state */
    uintptr_t gil;
    size_t gil_bytes;
    uintptr_t collecting_frame; /* 3.15 on */
    struct {
        dict_key module_name, name, active, main_thread, running_loop, children, group_waiter;
    } keys;
} interp_layout;

extern interp_layout layout;

/* With the GIL. Returns NULL, or what is not where we would look for it. */
const char *layout_learn(void);
