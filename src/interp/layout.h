/* layout.h: the addresses of what we read in the running interpreter, found and checked at start.
 *
 * Ownership: one per process, for the main interpreter. It holds references to its keys.
 * Threads:   written with the GIL, before any sampler starts; then only read.
 * Fork:      remains valid in the child.
 * Limits:    the minor version of CPython that we were built for.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct _object; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): PyObject */

/* A dictionary key that is compared by address: an interned string, or any object hashed by
 * identity. If `address` is 0, the key is an int and is compared by its hash. */
typedef struct {
    uintptr_t address;
    uint64_t hash;
} dict_key;

typedef struct {
    uintptr_t interpreter;
    uintptr_t thread_list; /* the next thread id, and the newest thread state */
    uintptr_t gil;
    uintptr_t collecting_frame; /* 3.15 on */
    uintptr_t minus_one;        /* the int, of which there is only one */
    struct {
        dict_key module_name, name, active, main_thread, running_loop, children;
        dict_key public_name, thread_ident;
        dict_key lock, locked, waiters, generator, future, threads, work_queue, acquire, release;
    } keys;
} interp_layout;

extern interp_layout layout;

/* Needs the GIL. Returns NULL on success, or else the name of what could not be found. */
const char *layout_learn(void);

/* Needs the GIL. The key's string is kept for good. False when out of memory. */
bool layout_learn_key(dict_key *key, const char *name);
