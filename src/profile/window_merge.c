#include "profile/window_merge.h"

#include "base/private_heap.h"
#include "profile/keys.h"
#include "profile/window_import.h"
#include "profile/window_thinning.h"

enum {
    SAMPLES_PER_STEP = 1024,
    MAX_WAITING_PARTS = 4,
    MAX_SOURCES = 16,
    /* If halving has not made room for one part by then, it is not detail that fills the window. */
    HALVINGS_PER_PART = 4,
    HASTY_DIVISOR = 16,
    SETS_PER_SAMPLE = 4, /* at most: a thread's, a task's, a span's and a stall's */
};

/* In sixteenths. A whole is made again just before a sample would lose detail for want of room. */
enum {
    SHARE_HALF = 8,
    SHARE_NEARLY_FULL = 11,
};

typedef struct {
    window *win;
    size_t next;  /* its rows before this one are merged */
    bool is_part; /* or else it was the whole, until that filled up */
} source;

typedef struct {
    labels_id id; /* in the whole */
    set_traits traits;
    bool is_known;
} merged_set;

/* What is known of the ids of the first source. */
typedef struct {
    intern_table sets; /* from a labels_id to a merged_set */
    window_importer stacks;
    window_importer nameless_stacks;
} source_memo;

struct window_merge {
    source sources[MAX_SOURCES]; /* oldest first */
    size_t count;
    source_memo memo;
    thinning thin;
    unsigned remakes; /* since a part was last finished */
    bool has_no_identities_to_give;
};

static bool fills(const intern_table *table, intern_cap cap, uint32_t share)
{
    intern_cap most = share_of(cap, share);
    return table->count >= most.count || table->keys.size >= most.bytes;
}

static bool has_task_markers(const window *win)
{
    text file = MARKER_TASK_FILE;
    return intern_table_find(&win->tables.strings[STRINGS_OF_FRAMES], file.bytes, file.size) !=
           INTERN_FULL;
}

/* Whether any of the tables that grow with the number of identities is that full. */
static bool identities_fill(const window *win, uint32_t share)
{
    const window_tables *tables = &win->tables;
    const window_caps *caps = &win->caps;
    bool is_full = fills(&tables->label_sets, caps->label_sets, share) ||
                   fills(&tables->strings[STRINGS_OF_LABELS], caps->label_strings, share);
    for (int group = 0; group < SAMPLE_GROUPS; group++) {
        is_full |= fills(&tables->sums[group], (intern_cap){caps->summed_rows, UINT32_MAX}, share);
    }
    return is_full || ((fills(&tables->stacks, caps->stacks, share) ||
                        fills(&tables->frames, caps->frames, share) ||
                        fills(&tables->strings[STRINGS_OF_FRAMES], caps->names, share)) &&
                       has_task_markers(win));
}

static bool timeline_fills(const window *win, uint32_t share)
{
    return win->timeline &&
           BUFFER_COUNT(win->rows, sample) >= (uint64_t)win->caps.timeline_rows * share / SHARE_ALL;
}

window_fullness window_fullness_of(const window *part)
{
    /* Sets far beyond the number of samples are those of open samples and live blocks. */
    if (window_row_count(part) * SETS_PER_SAMPLE < part->tables.label_sets.count) {
        return WINDOW_HAS_ROOM;
    }
    if (!identities_fill(part, SHARE_HALF) && !timeline_fills(part, SHARE_HALF)) {
        return WINDOW_HAS_ROOM;
    }
    return identities_fill(part, SHARE_NEARLY_FULL) || timeline_fills(part, SHARE_NEARLY_FULL)
               ? WINDOW_NEARLY_FULL
               : WINDOW_HALF_FULL;
}

window *window_new_whole(const window *model)
{
    window *whole = window_new_capped(model->timeline, &model->caps);
    if (whole == NULL) {
        return NULL;
    }
    whole->omits_endpoints = model->omits_endpoints;
    whole->merge = private_calloc(1, sizeof *whole->merge);
    if (whole->merge == NULL) {
        window_free(whole);
        return NULL;
    }
    return whole;
}

static void forget_ids(source_memo *memo)
{
    intern_table_free(&memo->sets);
    window_importer_reset(&memo->stacks);
    window_importer_reset(&memo->nameless_stacks);
}

void window_merge_free(window_merge *merge)
{
    if (merge == NULL) {
        return;
    }
    for (size_t i = 0; i < merge->count; i++) {
        window_free(merge->sources[i].win);
    }
    forget_ids(&merge->memo);
    private_free(merge);
}

window_merge *window_merge_copy(const window_merge *merge)
{
    window_merge *copy = private_malloc(sizeof *copy);
    if (copy == NULL) {
        return NULL;
    }
    *copy = *merge;
    copy->memo = (source_memo){0};
    for (copy->count = 0; copy->count < merge->count; copy->count++) {
        window **win = &copy->sources[copy->count].win;
        *win = window_copy(*win);
        if (*win == NULL) {
            window_merge_free(copy);
            return NULL;
        }
    }
    return copy;
}

window *window_source_at(const window *win, size_t index)
{
    return win->merge->sources[index].win;
}

size_t window_unmerged_parts(const window *win)
{
    return win->merge != NULL ? win->merge->count : 0;
}

size_t window_unmerged_rows(const window *win)
{
    size_t rows = 0;
    for (size_t i = 0; i < window_unmerged_parts(win); i++) {
        rows += window_row_count(win->merge->sources[i].win) - win->merge->sources[i].next;
    }
    return rows;
}

void window_append(window *whole, window *part)
{
    window_merge *merge = whole->merge;
    while (merge->count >= MAX_WAITING_PARTS) {
        window_merge_step(whole);
    }
    merge->sources[merge->count++] = (source){.win = part, .is_part = true};
    whole->summary = part->summary;
    whole->losses.stacks += part->losses.stacks;
    whole->losses.labels += part->losses.labels;
    whole->losses.identities += part->losses.identities;
    whole->losses.timestamps += part->losses.timestamps;
    whole->losses.labels += latencies_add_all(&whole->requests, &part->requests);
    latencies_free(&part->requests);
}

/* Moves the samples of the whole into `spare`, an empty window, which is then merged first. */
static void remake(window *whole, window *spare)
{
    window full = *whole;
    *whole = *spare;
    whole->merge = full.merge;
    whole->omits_endpoints = full.omits_endpoints;
    whole->summary = full.summary;
    whole->losses = full.losses;
    whole->requests = full.requests;
    whole->tables.long_requests = full.tables.long_requests;
    *spare = full;
    spare->merge = NULL;
    spare->requests = (latencies){0};
    spare->tables.long_requests = (intern_table){0};

    window_merge *merge = whole->merge;
    memmove(merge->sources + 1, merge->sources, merge->count++ * sizeof(source));
    merge->sources[0] = (source){.win = spare};
    merge->remakes++;
    forget_ids(&merge->memo);
}

/* False if the next sample can be merged as things are, or has to be. */
static bool make_room(window *whole)
{
    window_merge *merge = whole->merge;
    bool needs_identities =
        !merge->has_no_identities_to_give && identities_fill(whole, SHARE_NEARLY_FULL);
    bool needs_rows = whole->rows.size > 0 && timeline_fills(whole, SHARE_ALL);
    if ((!needs_identities && !needs_rows) || merge->count == MAX_SOURCES) {
        return false;
    }
    window *spare = window_new_capped(whole->timeline, &whole->caps);
    if (spare == NULL) {
        return false;
    }
    unsigned divisor = merge->remakes < HALVINGS_PER_PART ? 2 : HASTY_DIVISOR;
    bool has_shrunk = needs_identities && thinning_shrink_identities(&merge->thin, whole, divisor);
    merge->has_no_identities_to_give |= needs_identities && !has_shrunk;
    if (has_shrunk || (needs_rows && thinning_shrink_timeline(&merge->thin, divisor))) {
        remake(whole, spare);
        return true;
    }
    window_free(spare);
    return false;
}

static bool is_of_a_slow_request(window *whole, const window *from, const label *labels,
                                 size_t count)
{
    uint64_t id = 0;
    text endpoint = TEXT("");
    for (size_t i = 0; i < count; i++) {
        if (text_equal(labels[i].key, TEXT(LABEL_REQUEST_ID))) {
            id = (uint64_t)labels[i].number;
        } else if (text_equal(labels[i].key, TEXT(LABEL_ENDPOINT))) {
            endpoint = labels[i].string;
        }
    }
    return id != 0 && window_keeps_request(whole, from, id, endpoint);
}

static merged_set merge_set(window *whole, const window *from, labels_id id)
{
    stored_label stored[MAX_STORED_LABELS];
    label labels[MAX_STORED_LABELS];
    size_t count = window_labels_at(from, id & ~LABELS_LOSSES, stored);
    for (size_t i = 0; i < count; i++) {
        labels[i] = window_label_info(from, stored[i]);
    }
    bool is_slow = is_of_a_slow_request(whole, from, labels, count);
    merged_set set = {.traits =
                          thinning_filter_labels(&whole->merge->thin, is_slow, labels, &count),
                      .is_known = true};
    set.id =
        window_fit_labels(whole, &(label_mix){.given = labels, .given_count = count}, DETAIL_ALL);
    if (set.id & LABELS_THINNED) {
        set.traits.identity = 0;
    }
    set.id |= (id & LABELS_LOSSES) | (set.traits.is_thinned ? LABELS_THINNED : 0);
    return set;
}

static merged_set find_set(window *whole, const window *from, labels_id id)
{
    merged_set *known = intern_table_value(&whole->merge->memo.sets, &id, sizeof id, sizeof *known,
                                           (intern_cap){UINT32_MAX, UINT32_MAX});
    if (known == NULL) {
        return merge_set(whole, from, id);
    }
    if (!known->is_known) {
        *known = merge_set(whole, from, id);
    }
    return *known;
}

static void merge_sample(window *whole, const window *from, size_t index)
{
    source_memo *memo = &whole->merge->memo;
    sample_group group;
    sample s = window_sample_at(from, index, &group);
    merged_set set = find_set(whole, from, s.labels);
    window_count_lost_labels(whole, s.labels, set.id);
    if (!thinning_take_sample(&whole->merge->thin, set.traits, &s) && s.end_unix_ns != 0) {
        whole->losses.timestamps++;
        s.end_unix_ns = 0;
    }
    memo->nameless_stacks.drops_task_names = true;
    s.stack = window_import_stack(set.traits.identity != 0 ? &memo->stacks : &memo->nameless_stacks,
                                  whole, from, s.stack);
    s.labels = set.id;
    s.account = ACCOUNT_NONE; /* its part has been settled */
    window_add(whole, group, &s);
}

static void finish_source(window_merge *merge)
{
    if (merge->sources[0].is_part) {
        merge->remakes = 0;
        merge->has_no_identities_to_give = false;
    }
    window_free(merge->sources[0].win);
    memmove(merge->sources, merge->sources + 1, --merge->count * sizeof(source));
    forget_ids(&merge->memo);
}

bool window_merge_step(window *win)
{
    if (window_unmerged_parts(win) == 0) {
        return false;
    }
    source *first = &win->merge->sources[0];
    size_t rows = window_row_count(first->win);
    for (int i = 0; i < SAMPLES_PER_STEP && first->next < rows; i++) {
        if (make_room(win)) {
            return true;
        }
        merge_sample(win, first->win, first->next++);
    }
    if (first->next == rows) {
        finish_source(win->merge);
    }
    return true;
}
