/* thread_rechecks.h: notices what another thread can change about a sleeping one: its name, and
 * whether its span has ended. Threads are checked in batches, and one that changed is read again.
 */
#pragma once

#include "sampler/thread_table.h"

/* All zeros at first, except that names_checked_at_ns is the start of sampling. */
typedef struct {
    int64_t names_checked_at_ns;
    size_t name_turn;
    size_t slow_name_turn; /* where reads are slow, cold threads are checked one at a time */
    size_t span_turn;
    size_t spans_unchecked;
    uint64_t spans_version;
} thread_rechecks;

/* Call both before thread_table_tick(). */
void recheck_names(thread_rechecks *state, thread_table *table, int64_t now_ns);
void recheck_spans(thread_rechecks *state, thread_table *table, int64_t previous_tick_ns);
