/* call_history.h: the functions that each call site has recently been seen to call.
 *
 * A torn read can pair a caller with a callee that it never called. Any one false pair is rare, so
 * a pair that is seen repeatedly is a real call.
 *
 * Ownership: the caller owns it; all zeros is an empty history.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    1,024 call sites; a new one evicts an old one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CALL_SITE_SETS = 512,
    CALLS_PER_SITE = 13
};

typedef struct {
    uint32_t tag;
    uint16_t calls;
    uint16_t callees[CALLS_PER_SITE];
} call_site;

typedef struct {
    call_site sites[CALL_SITE_SETS][2];
} call_history;

void call_history_add(call_history *history, uintptr_t instruction, uintptr_t callee);
bool call_is_frequent(call_history *history, uintptr_t instruction, uintptr_t callee);
