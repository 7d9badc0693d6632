/* window_labels.c: a window's label sets, and what is left of one for which there is no room. */
#include "profile/keys.h"
#include "profile/window_layout.h"

/* Each kind of set may fill this many sixteenths of the tables. The rest is a reserve for the
 * coarser kinds that take its place. */
static const struct {
    unsigned roles;
    uint32_t share;
} DETAILS[] = {
    [DETAIL_ALL] = {ALL_ROLES, 13},
    [DETAIL_NO_IDENTITY] = {ALL_ROLES & ~ROLES_OF_IDENTITY, 14},
    [DETAIL_GROUPS] = {ROLE_GROUP | ROLE_THREAD, 15},
    [DETAIL_THREAD] = {ROLE_THREAD, SHARE_ALL},
};

static bool store_label(window *win, label given, uint32_t share, stored_label *out)
{
    intern_cap cap = strings_cap(&win->tables.label_sets, share_of(win->caps.label_sets, share),
                                 share_of(win->caps.label_strings, share));
    out->number = given.string.size == 0 ? given.number : 0;
    return window_add_string(win, STRINGS_OF_LABELS, given.key, cap, &out->key) &&
           window_add_string(win, STRINGS_OF_LABELS, given.string, cap, &out->string);
}

static size_t size_of_set(const window *win, labels_id id)
{
    size_t own;
    size_t inherited = window_set_at(win, id, &own)->inherited;
    return inherited + own;
}

/* INTERN_FULL if there is no room, or if `parent` is. */
static uint32_t add_set(window *win, uint32_t parent, const stored_label *labels, size_t count,
                        uint32_t share)
{
    if (count == 0 || parent == INTERN_FULL) {
        return parent;
    }
    struct {
        set_header header;
        stored_label labels[MAX_LABELS];
    } key;
    size_t inherited = size_of_set(win, parent);
    if (count > MAX_LABELS - inherited) {
        return INTERN_FULL;
    }
    key.header = (set_header){.parent = parent, .inherited = (uint32_t)inherited};
    memcpy(key.labels, labels, count * sizeof *labels);
    return intern_table_add(&win->tables.label_sets, &key,
                            sizeof key.header + (count * sizeof *labels),
                            share_of(win->caps.label_sets, share));
}

/* Labels that vary more go in a later set, so that many sets share the earlier ones. */
enum {
    LAYER_THREAD,
    LAYER_SHARED,
    LAYER_IDENTITY,
    LAYERS,
};

typedef struct {
    stored_label labels[LAYERS][MAX_STORED_LABELS];
    size_t counts[LAYERS];
    unsigned left_out; /* roles */
} layered_set;

/* Where the label goes, or NULL if it is left out. */
static stored_label *place_label(layered_set *set, label_role role, label_detail detail)
{
    if (!(role & DETAILS[detail].roles)) {
        set->left_out |= role;
        return NULL;
    }
    int layer = role == ROLE_THREAD        ? LAYER_THREAD
                : role & ROLES_OF_IDENTITY ? LAYER_IDENTITY
                                           : LAYER_SHARED;
    return &set->labels[layer][set->counts[layer]++];
}

static uint32_t add_at_detail(window *win, const label_mix *mix, label_detail detail)
{
    layered_set set;
    memset(set.counts, 0, sizeof set.counts);
    set.left_out = 0;
    uint32_t share = DETAILS[detail].share;
    for (size_t i = 0; i < mix->stored_count; i++) {
        text key = window_string_at(win, STRINGS_OF_LABELS, mix->stored[i].key);
        stored_label *place = place_label(&set, label_role_of(key), detail);
        if (place != NULL) {
            *place = mix->stored[i];
        }
    }
    for (size_t i = 0; i < mix->given_count; i++) {
        stored_label *place = place_label(&set, label_role_of(mix->given[i].key), detail);
        if (place != NULL && !store_label(win, mix->given[i], share, place)) {
            return INTERN_FULL;
        }
    }
    uint32_t id = LABELS_NONE;
    for (int layer = 0; layer < LAYERS; layer++) {
        id = add_set(win, id, set.labels[layer], set.counts[layer], share);
    }
    /* INTERN_FULL has every bit already. */
    return id | (set.left_out & ~ROLES_OF_IDENTITY ? LABELS_CUT : 0) |
           (set.left_out & ROLES_OF_IDENTITY ? LABELS_THINNED : 0);
}

labels_id window_fit_labels(window *win, const label_mix *mix, label_detail most)
{
    for (label_detail detail = most; detail <= DETAIL_THREAD; detail++) {
        uint32_t id = add_at_detail(win, mix, detail);
        if (id != INTERN_FULL) {
            return id;
        }
    }
    return LABELS_NONE | LABELS_CUT;
}

/* A label that a flag hides is not lost, and the flags that say what was lost are not labels. */
static labels_id refit(window *win, labels_id id, const label *more, size_t count,
                       label_detail most)
{
    stored_label stored[MAX_STORED_LABELS];
    label_mix mix = {stored, window_labels_at(win, id & ~LABELS_LOSSES, stored), more, count};
    /* Without its owner's id, an endpoint has to be a label like any other. */
    string_id endpoint = window_endpoint_of_given(win, more, count);
    if (endpoint != 0) {
        stored[mix.stored_count++] = (stored_label){win->endpoint_key, endpoint, 0};
    }
    return window_fit_labels(win, &mix, most) | (id & LABELS_FLAGS);
}

labels_id window_coarser_labels(window *win, labels_id id, label_detail most)
{
    return refit(win, id, NULL, 0, most);
}

void window_count_lost_labels(window *win, labels_id before, labels_id after)
{
    labels_id lost = after & ~before;
    win->losses.labels += (lost & LABELS_CUT) != 0;
    win->losses.identities += (lost & LABELS_THINNED) != 0;
}

labels_id window_labels(window *win, labels_id parent, const label *labels, size_t count)
{
    if (count == 0) {
        return parent;
    }
    if (count > MAX_LABELS - size_of_set(win, parent)) {
        win->losses.labels++;
        return parent | LABELS_CUT;
    }
    uint32_t share = parent == LABELS_NONE ? SHARE_ALL : DETAILS[DETAIL_ALL].share;
    stored_label stored[MAX_LABELS];
    size_t done = 0;
    while (done < count && store_label(win, labels[done], share, &stored[done])) {
        done++;
    }
    uint32_t id =
        done == count ? add_set(win, parent & ~LABELS_FLAGS, stored, count, share) : INTERN_FULL;
    if (id != INTERN_FULL) {
        return id | (parent & LABELS_FLAGS);
    }
    id = refit(win, parent, labels, count, DETAIL_NO_IDENTITY);
    window_count_lost_labels(win, parent, id);
    return id;
}
