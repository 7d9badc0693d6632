/* window_endpoints.c: the endpoint of each request in a window, and the requests of each endpoint.
 */
#include "profile/keys.h"
#include "profile/window_layout.h"

static const intern_cap LONG_REQUESTS_CAP = {1024, UINT32_MAX};

typedef struct {
    uint64_t kind;
    uint64_t id;
} owner_key;

static text label_of(endpoint_owner kind)
{
    return kind == OWNER_ROOT_SPAN ? TEXT(LABEL_ROOT_SPAN) : TEXT(LABEL_REQUEST_ID);
}

static string_id add_label_string(window *win, text string)
{
    uint32_t id = intern_table_add(&win->tables.strings[STRINGS_OF_LABELS], string.bytes,
                                   string.size, win->caps.label_strings);
    return id != INTERN_FULL ? id : 0;
}

/* NULL if the window has no sample of it. */
static owned_endpoint *find(const window *win, endpoint_owner kind, uint64_t id)
{
    uint32_t at = intern_table_find(&win->tables.owners, &(owner_key){kind, id}, sizeof(owner_key));
    if (at != INTERN_FULL) {
        return &BUFFER_ITEMS(win->tables.owners.values, owned_endpoint)[at];
    }
    return id != 0 && id == win->unlisted[kind].id ? (owned_endpoint *)&win->unlisted[kind].endpoint
                                                   : NULL;
}

static owned_endpoint *find_or_add(window *win, endpoint_owner kind, uint64_t id)
{
    if (win->owner_keys[kind] == 0) {
        win->endpoint_key = add_label_string(win, TEXT(LABEL_ENDPOINT));
        win->owner_keys[kind] = win->endpoint_key != 0 ? add_label_string(win, label_of(kind)) : 0;
    }
    owned_endpoint *endpoint =
        intern_table_value(&win->tables.owners, &(owner_key){kind, id}, sizeof(owner_key),
                           sizeof *endpoint, win->caps.label_sets);
    if (endpoint == NULL) {
        win->unlisted[kind].id = id;
        endpoint = &win->unlisted[kind].endpoint;
        *endpoint = (owned_endpoint){0};
    }
    return endpoint;
}

static void set_name(window *win, endpoint_owner kind, owned_endpoint *endpoint, text name)
{
    if (name.size > 0 && !win->omits_endpoints) {
        endpoint->name = add_label_string(win, name);
        win->losses.labels += endpoint->name == 0 || win->owner_keys[kind] == 0;
    }
}

void window_name_endpoint(window *win, endpoint_owner kind, uint64_t id, text name)
{
    owned_endpoint *endpoint = find_or_add(win, kind, id);
    if (!endpoint->is_final) {
        set_name(win, kind, endpoint, name);
    }
}

void window_finish_endpoint(window *win, endpoint_owner kind, uint64_t id, text name)
{
    for (size_t i = 0; id != 0 && i <= window_unmerged_parts(win); i++) {
        window *part = i == 0 ? win : window_source_at(win, i - 1);
        owned_endpoint *endpoint = find(part, kind, id);
        if (endpoint != NULL) {
            set_name(part, kind, endpoint, name);
            endpoint->is_final = true;
        }
    }
}

/* The id in a label of that kind, or 0. */
static uint64_t owner_in(const window *win, endpoint_owner kind, const stored_label *labels,
                         size_t count)
{
    for (size_t i = 0; win->owner_keys[kind] != 0 && i < count; i++) {
        if (labels[i].key == win->owner_keys[kind] && labels[i].string == 0) {
            return (uint64_t)labels[i].number;
        }
    }
    return 0;
}

static string_id endpoint_of(const window *win, const stored_label *labels, size_t count)
{
    for (endpoint_owner kind = 0; kind < ENDPOINT_OWNERS; kind++) {
        uint64_t id = owner_in(win, kind, labels, count);
        const owned_endpoint *endpoint = id != 0 ? find(win, kind, id) : NULL;
        if (endpoint != NULL && endpoint->name != 0) {
            return endpoint->name;
        }
    }
    return 0;
}

size_t window_add_endpoint_label(const window *win, stored_label *labels, size_t count)
{
    string_id endpoint = endpoint_of(win, labels, count);
    /* The application's own `request id` takes the place of ours, which is in a later set. */
    size_t kept = 0;
    bool has_id = false;
    for (size_t i = 0; i < count; i++) {
        bool is_id = labels[i].key == win->owner_keys[OWNER_REQUEST];
        if (!is_id || !has_id) {
            labels[kept++] = labels[i];
        }
        has_id |= is_id;
    }
    if (endpoint != 0) {
        labels[kept++] = (stored_label){.key = win->endpoint_key, .string = endpoint};
    }
    return kept;
}

string_id window_endpoint_of_given(const window *win, const label *labels, size_t count)
{
    stored_label owners[ENDPOINT_OWNERS] = {0};
    for (endpoint_owner kind = 0; kind < ENDPOINT_OWNERS; kind++) {
        for (size_t i = 0; win->owner_keys[kind] != 0 && i < count; i++) {
            if (text_equal(labels[i].key, label_of(kind))) {
                owners[kind] = (stored_label){win->owner_keys[kind], 0, labels[i].number};
            }
        }
    }
    return endpoint_of(win, owners, ENDPOINT_OWNERS);
}

void window_import_endpoints(window *to, const window *from, labels_id set)
{
    stored_label labels[MAX_STORED_LABELS];
    size_t count = from->endpoint_key != 0 ? window_stored_labels(from, set, labels) : 0;
    for (endpoint_owner kind = 0; kind < ENDPOINT_OWNERS; kind++) {
        uint64_t id = owner_in(from, kind, labels, count);
        const owned_endpoint *theirs = id != 0 ? find(from, kind, id) : NULL;
        const owned_endpoint *ours = theirs != NULL ? find(to, kind, id) : NULL;
        if (theirs != NULL && (ours == NULL || ours->name == 0)) {
            window_name_endpoint(to, kind, id,
                                 window_string_at(from, STRINGS_OF_LABELS, theirs->name));
        }
    }
}

bool window_keeps_request(window *whole, const window *part, uint64_t id, text endpoint)
{
    const owned_endpoint *known = find(part, OWNER_REQUEST, id);
    /* Parts wait before they are merged, so a request that is still open may well prove slow. */
    intern_cap room = known != NULL && !known->is_final ? LONG_REQUESTS_CAP : (intern_cap){0, 0};
    return latencies_lists(&whole->requests, endpoint, id) ||
           intern_table_add(&whole->tables.long_requests, &id, sizeof id, room) != INTERN_FULL;
}

void window_count_request(window *win, text endpoint, measured_request request)
{
    if (!win->omits_endpoints) {
        win->losses.labels += latencies_add(&win->requests, endpoint, request);
    }
}

void window_omit_endpoints(window *win)
{
    win->omits_endpoints = true;
}

const latencies *window_requests(const window *win)
{
    return &win->requests;
}
