/* wait_graph.h: follows waits from one thread or task, to see whether they lead back to it.
 *
 * It finds a cycle only if nothing could end it: every party that is reached has stood still, has
 * no timeout, and waits only for others that are reached too. So a semaphore, which anyone may
 * release, and a lock whose holder is unknown are never part of one.
 *
 * Ownership: the caller owns the graph. All zeros is an empty one.
 * Threads:   one sampler, after the holders' tick.
 * Fork:      the child abandons it.
 * Limits:    MAX_GRAPH_PARTIES are reached, and as many blocked threads are asked for their pools.
 */
#pragma once

#include "interp/locks/pools.h"
#include "sampler/lock_holders.h"

enum {
    MAX_GRAPH_PARTIES = 256
};

typedef enum {
    NEEDS_LOCK,
    NEEDS_THREAD_TO_END,
    NEEDS_RUNNING_JOB,
    NEEDS_FREE_WORKER,
    NEEDS_TASK,
    NEEDS_LOOP,
} wait_reason;

typedef struct {
    party who;
    wait_reason reason;
    uintptr_t object;
    size_t first_needed; /* an index into the graph */
    uint64_t needed[MAX_GRAPH_PARTIES / 64];
    bool is_in_cycle;
} graph_party;

typedef struct {
    party who;
    pool_worker worker;
} blocked_worker;

typedef struct {
    const sampler_tables *tables; /* the caller sets these three, and then calls _reset() */
    const lock_holders *holders;
    int64_t least_stood_ns;

    buffer parties; /* graph_party[], in the order in which they were reached */
    buffer workers; /* blocked_worker[] */
    bool has_workers;
} wait_graph;

void wait_graph_reset(wait_graph *graph);

/* If so, `parties` says which are in the cycle. The others only wait for another cycle. */
bool wait_graph_leads_back(wait_graph *graph, party start);

void wait_graph_free(wait_graph *graph);
