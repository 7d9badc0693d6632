#include "interp/stack/call_history.h"

#include "base/hash.h"

enum {
    FREQUENT_CALLS = 3 /* of the last CALLS_PER_SITE */
};

static call_site *site_of(call_history *history, uintptr_t instruction)
{
    uint64_t hash = hash_mix(0, instruction);
    call_site *ways = history->sites[hash % CALL_SITE_SETS];
    uint32_t tag = (uint32_t)(hash >> 32);
    call_site *site = &ways[ways[1].tag == tag];
    if (site->tag != tag) {
        ways[1] = ways[0];
        *site = (call_site){.tag = tag};
    }
    return site;
}

static uint16_t hash_callee(uintptr_t callee)
{
    return (uint16_t)(hash_mix(0, callee) | 1);
}

void call_history_add(call_history *history, uintptr_t instruction, uintptr_t callee)
{
    call_site *site = site_of(history, instruction);
    site->callees[site->calls++ % CALLS_PER_SITE] = hash_callee(callee);
}

bool call_is_frequent(call_history *history, uintptr_t instruction, uintptr_t callee)
{
    const call_site *site = site_of(history, instruction);
    uint16_t hash = hash_callee(callee);
    int times = 0;
    for (size_t i = 0; i < CALLS_PER_SITE; i++) {
        times += site->callees[i] == hash;
    }
    return times >= FREQUENT_CALLS;
}
