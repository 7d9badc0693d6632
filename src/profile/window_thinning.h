/* window_thinning.h: decides which samples of a merged window keep their identity and timestamp.
 *
 * A share of the requests and tasks keep their ids on all of their samples. A share of the 10 ms
 * slices of time keep the threads' timestamps, and a share of its seconds those of each such task.
 * A sample keeps its own timestamp or none, so it never claims a time at which it did not happen.
 * The samples of a stall, and those of the slowest requests, keep their identity, and the
 * timestamps of each have a share of their own.
 *
 * Ownership: all zeros keeps everything. Only src/profile may include this.
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    8 of the application's own keys can come to count as identities.
 */
#pragma once

#include "profile/sieve.h"
#include "profile/window_layout.h"

enum {
    MAX_UNIQUE_KEYS = 8
};

typedef enum {
    ROWS_OF_THREADS,
    ROWS_OF_TASKS,
    ROWS_OF_STALLS,
    ROWS_OF_SLOW_REQUESTS,
    ROW_KINDS,
} row_kind;

typedef struct {
    sieve identities;
    sieve rows[ROW_KINDS];
    /* Hashes of the keys that have so many values that they identify, as `order id` does. */
    uint64_t unique_keys[MAX_UNIQUE_KEYS];
    size_t unique_key_count;
} thinning;

/* What the samples of one label set have in common. */
typedef struct {
    uint64_t identity; /* a hash; 0 if they have none, or have lost it */
    bool is_thinned;   /* they have lost it */
    bool is_awaiting;
    bool is_stall;
    bool is_of_slow_request;
} set_traits;

/* Removes from `labels` those that its samples lose, and updates *count. */
set_traits thinning_filter_labels(const thinning *thin, bool is_of_slow_request, label *labels,
                                  size_t *count);

/* Call for each sample that is merged. Returns whether it keeps its timestamp. */
bool thinning_take_sample(thinning *thin, set_traits traits, const sample *s);

/* Both keep one in `divisor` of what `full` holds, and are false if that would free nothing. After
 * either, all that was taken must be taken again. */
bool thinning_shrink_identities(thinning *thin, const window *full, unsigned divisor);
bool thinning_shrink_timeline(thinning *thin, unsigned divisor);
