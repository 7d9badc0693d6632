/* exception_counts.h: counts every exception, and chooses the few whose stacks are captured.
 *
 * Exceptions of one type from one call path share a counter. A capture takes what has been counted
 * there since the last one as its weight, and the sampler takes the rest at the end of a round. So
 * the totals are exact however few are captured, and a flood cannot hide a rare exception.
 *
 * Each tier of counters has a budget of captures for a round. When that is spent, new call paths
 * share a counter for their type, and after that new types share one for everything.
 *
 * Ownership: the caller owns it.
 * Threads:   any may call _add() and _retry(), which never wait. The rest is for one sampler.
 * Fork:      the child abandons it unread.
 * Limits:    a round has at most twice the captures of its budgets. Keys are hashes of addresses,
 *            which are trusted for one round.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct exception_counts exception_counts;

enum {
    PATH_COUNTERS = 4096,
    TYPE_COUNTERS = 512,
    EXCEPTION_COUNTERS = PATH_COUNTERS + TYPE_COUNTERS + 1,
};

/* A counter, with the key that it had. Never 0. */
typedef uint64_t counter_ref;

uint32_t counter_index(counter_ref counter); /* below EXCEPTION_COUNTERS */

/* `budget` is that of the call paths. Each other tier has half of the one before. Until half of it
 * is spent, every exception is captured. NULL when out of memory. */
exception_counts *exception_counts_new(int32_t budget, uint64_t seed);
void exception_counts_free(exception_counts *counts); /* accepts NULL */

/* Returns the weight with which to capture this exception, and then sets *counter; or 0. */
uint32_t exception_counts_add(exception_counts *counts, uint64_t type, uint64_t path,
                              counter_ref *counter);

/* The capture was lost, so the counter's next exception is captured too. */
void exception_counts_retry(exception_counts *counts, counter_ref counter);

/* What has been counted since the last capture, or 0 if the counter has another key by now.
 * _take() also frees the counter. */
uint32_t exception_counts_peek(const exception_counts *counts, counter_ref counter);
uint32_t exception_counts_take(exception_counts *counts, counter_ref counter);

/* Renews the budgets, and frees the counters that hold no count. */
void exception_counts_next_round(exception_counts *counts);
