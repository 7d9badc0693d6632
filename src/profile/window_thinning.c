#include "profile/window_thinning.h"

#include "base/hash.h"
#include "profile/keys.h"

#define THREAD_SLICE_NS INT64_C(10000000)
#define TASK_SLICE_NS INT64_C(1000000000)

/* A key identifies once its values alone fill this much of a table, in sixteenths. */
enum {
    SHARE_OF_A_UNIQUE_KEY = 2
};

static uint64_t hash_text(text string)
{
    return hash_bytes(string.bytes, string.size);
}

static bool is_unique_key(const thinning *thin, text key)
{
    uint64_t hash = thin->unique_key_count > 0 ? hash_text(key) : 0;
    for (size_t i = 0; i < thin->unique_key_count; i++) {
        if (thin->unique_keys[i] == hash) {
            return true;
        }
    }
    return false;
}

/* A sample goes with the first of these that it has. A job and its origin task have one hash. */
enum {
    BY_REQUEST,
    BY_TRACE,
    BY_ORIGIN,
    BY_TASK,
    BY_OTHER,
    BY_NOTHING,
};

static int identifies_by(const thinning *thin, text key)
{
    switch (label_role_of(key)) {
    case ROLE_SPAN:
        return text_equal(key, TEXT(LABEL_REQUEST_ID)) ? BY_REQUEST
               : text_equal(key, TEXT(LABEL_TRACE_ID)) ? BY_TRACE
                                                       : BY_OTHER;
    case ROLE_TASK:
        return text_equal(key, TEXT(LABEL_TASK_ID)) || text_equal(key, TEXT(LABEL_TASK_NAME))
                   ? BY_TASK
                   : BY_ORIGIN;
    case ROLE_OTHER:
        return is_unique_key(thin, key) ? BY_OTHER : BY_NOTHING;
    default:
        return BY_NOTHING;
    }
}

static int rank_of_identity(uint64_t identity)
{
    return sieve_rank((uint32_t)(identity >> 32), 1);
}

set_traits thinning_filter_labels(const thinning *thin, bool is_of_slow_request, label *labels,
                                  size_t *count)
{
    set_traits traits = {.is_of_slow_request = is_of_slow_request};
    int by[MAX_STORED_LABELS];
    int first = BY_NOTHING;
    for (size_t i = 0; i < *count; i++) {
        by[i] = identifies_by(thin, labels[i].key);
        first = by[i] < first ? by[i] : first;
        traits.is_stall |= text_equal(labels[i].key, TEXT(LABEL_LOOP_STALL));
        traits.is_awaiting |= text_equal(labels[i].key, TEXT(LABEL_THREAD_STATE)) &&
                              text_equal(labels[i].string, TEXT("awaiting"));
    }
    if (first == BY_NOTHING) {
        return traits;
    }
    uint64_t identity = 0;
    for (size_t i = 0; i < *count; i++) {
        if (by[i] == first) {
            identity += hash_mix(hash_text(labels[i].string), (uint64_t)labels[i].number);
        }
    }
    if (traits.is_stall || is_of_slow_request ||
        sieve_passes(&thin->identities, rank_of_identity(identity))) {
        traits.identity = identity | 1;
        return traits;
    }
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (by[i] == BY_NOTHING) {
            labels[kept++] = labels[i];
        }
    }
    *count = kept;
    traits.is_thinned = true;
    return traits;
}

/* Steps of the golden ratio leave no long gap at any level, as a hash would. Nor do they fall in
 * step with a program's own timer, as every nth slice would. A long sample is likelier to stay. */
static int rank_of_moment(const sample *s, int64_t slice_ns, uint64_t offset)
{
    uint64_t slice = (uint64_t)(s->end_unix_ns / slice_ns);
    return sieve_rank((uint32_t)(offset + (slice * 0x9E3779B9U)),
                      (double)s->values[VALUE_WALL_TIME] / (double)slice_ns);
}

bool thinning_take_sample(thinning *thin, set_traits traits, const sample *s)
{
    if (traits.identity != 0 && !traits.is_stall && !traits.is_of_slow_request) {
        sieve_keep(&thin->identities, rank_of_identity(traits.identity));
    }
    if (s->end_unix_ns == 0) {
        return false;
    }
    /* By its identity, so that a request keeps all of its timestamps for as long as it keeps any.
     */
    if (traits.is_of_slow_request && traits.identity != 0 &&
        sieve_keep(&thin->rows[ROWS_OF_SLOW_REQUESTS], rank_of_identity(traits.identity))) {
        return true;
    }
    if (traits.is_stall) {
        return sieve_keep(&thin->rows[ROWS_OF_STALLS], rank_of_moment(s, THREAD_SLICE_NS, 0));
    }
    if (!traits.is_awaiting &&
        sieve_keep(&thin->rows[ROWS_OF_THREADS], rank_of_moment(s, THREAD_SLICE_NS, 0))) {
        return true;
    }
    return traits.identity != 0 && sieve_keep(&thin->rows[ROWS_OF_TASKS],
                                              rank_of_moment(s, TASK_SLICE_NS, traits.identity));
}

static void clear(thinning *thin)
{
    sieve_clear(&thin->identities);
    for (int kind = 0; kind < ROW_KINDS; kind++) {
        sieve_clear(&thin->rows[kind]);
    }
}

/* Adds the keys whose values have come to fill too much of `full`. Returns whether there are any.
 */
static bool find_unique_keys(thinning *thin, const window *full)
{
    static const intern_cap uncapped = {UINT32_MAX, UINT32_MAX};
    const intern_cap most = share_of(full->caps.label_strings, SHARE_OF_A_UNIQUE_KEY);
    size_t before = thin->unique_key_count;
    intern_table seen = {0};
    intern_table used_by_key = {0};
    for (labels_id id = 0; id < full->tables.label_sets.count; id++) {
        size_t count;
        const stored_label *own = (const stored_label *)(window_set_at(full, id, &count) + 1);
        for (size_t i = 0; i < count && thin->unique_key_count < MAX_UNIQUE_KEYS; i++) {
            label each = window_label_info(full, own[i]);
            uint32_t next = seen.count;
            if (label_role_of(each.key) != ROLE_OTHER || is_unique_key(thin, each.key) ||
                intern_table_add(&seen, &own[i], sizeof *own, uncapped) != next) {
                continue;
            }
            intern_cap *used = intern_table_value(&used_by_key, &own[i].key, sizeof own->key,
                                                  sizeof *used, uncapped);
            if (used != NULL) {
                *used = (intern_cap){used->count + 1, used->bytes + (uint32_t)each.string.size};
            }
            if (used != NULL && (used->count > most.count || used->bytes > most.bytes)) {
                thin->unique_keys[thin->unique_key_count++] = hash_text(each.key);
            }
        }
    }
    intern_table_free(&seen);
    intern_table_free(&used_by_key);
    return thin->unique_key_count > before;
}

bool thinning_shrink_identities(thinning *thin, const window *full, unsigned divisor)
{
    if (!find_unique_keys(thin, full) && thin->identities.kept == 0) {
        return false;
    }
    sieve_shrink(&thin->identities, divisor);
    clear(thin);
    return true;
}

bool thinning_shrink_timeline(thinning *thin, unsigned divisor)
{
    sieve *largest = thin->rows;
    for (int kind = 1; kind < ROW_KINDS; kind++) {
        largest = thin->rows[kind].kept > largest->kept ? &thin->rows[kind] : largest;
    }
    if (largest->kept == 0) {
        return false;
    }
    sieve_shrink(largest, divisor);
    clear(thin);
    return true;
}
