/* call_history.h: which functions each place in the code has lately been seen to call.
 *
 * A torn read joins a caller to a callee that it never called. That is rare for any one pair, so a
 * pair that keeps turning up is a real call.
 *
 * Ownership: the caller owns it; all zeros is an empty history.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    1,024 places; a new one takes the place of an old one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CALL_SITE_SETS = 512,
    CALLS_REMEMBERED = 13
};

typedef struct {
    uint32_t tag;
    uint16_t calls;
    uint16_t callees[CALLS_REMEMBERED];
} call_site;

typedef struct {
    call_site sites[CALL_SITE_SETS][2];
} call_history;

void call_history_note(call_history *history, uintptr_t instruction, uintptr_t callee);
bool call_is_usual(call_history *history, uintptr_t instruction, uintptr_t callee);
