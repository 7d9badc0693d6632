/* world.h: the interpreter that the fuzzers read, and the entry points that they share.
 *
 * Ownership: one per process, never freed.
 * Threads:   the world's threads are parked, and the fuzzer's does not hold the GIL.
 */
#pragma once

#include "base/text.h"
#include "context/begun_requests.h"
#include "interp/threads.h"

enum {
    WORLD_MAX_OBJECTS = 64
};

typedef struct {
    safe_reader reader;
    snapshot *snap;
    uintptr_t loop_thread; /* its thread state */
    request_record *request;
    task_ref request_task; /* the last that was marked */
    uintptr_t objects[WORLD_MAX_OBJECTS];
    size_t object_count;
} fuzz_world;

extern fuzz_world world;

/* Each fuzzer defines this. It returns how much it found, and with no damage that must be at least
 * `least_found`: a fuzzer that has stopped getting past the first check must not pass. */
size_t read_world(void);
extern const size_t least_found;

/* Aborts unless this is UTF-8 with no NUL, as a profile needs. */
void check_text(text string);
void check(bool holds);
