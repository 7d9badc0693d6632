/* window_endpoints.c: which endpoint each request of a window went to, and how many went to each.
 */
#include "profile/label_keys.h"
#include "profile/window_layout.h"

static const intern_cap ENDPOINTS_CAP = {1024, 128 << 10};

static string_id add_label_string(window *win, text string)
{
    uint32_t id = intern_table_add(&win->strings[STRINGS_OF_LABELS], string.bytes, string.size,
                                   win->caps.label_strings);
    return id != INTERN_FULL ? id : 0;
}

/* The value that goes with `key`, zeroed when the key is new. NULL at the cap. */
static void *value_for(intern_table *keys, buffer *values, text key, size_t value_size,
                       intern_cap cap)
{
    if (!buffer_reserve(values, value_size)) {
        return NULL;
    }
    uint32_t id = intern_table_add(keys, key.bytes, key.size, cap);
    if (id == INTERN_FULL) {
        return NULL;
    }
    if (id == values->size / value_size) {
        memset(values->bytes + values->size, 0, value_size);
        values->size += value_size;
    }
    return values->bytes + (id * value_size);
}

void window_name_endpoint(window *win, uint64_t root_span_id, text name, bool only_if_named)
{
    if (only_if_named && window_endpoint_of(win, root_span_id) == 0) {
        return;
    }
    if (win->root_key == 0) {
        win->endpoint_key = add_label_string(win, TEXT(LABEL_ENDPOINT));
        win->root_key = win->endpoint_key != 0 ? add_label_string(win, TEXT(LABEL_ROOT_SPAN)) : 0;
    }
    text key = {(const char *)&root_span_id, sizeof root_span_id};
    string_id *endpoint =
        value_for(&win->roots, &win->root_endpoints, key, sizeof *endpoint, win->caps.label_sets);
    if (endpoint != NULL) {
        *endpoint = add_label_string(win, name);
    }
    win->losses.labels += endpoint == NULL || *endpoint == 0 || win->root_key == 0;
}

string_id window_endpoint_of(const window *win, uint64_t root_span_id)
{
    uint32_t id = intern_table_find(&win->roots, &root_span_id, sizeof root_span_id);
    return id != INTERN_FULL ? ((const string_id *)win->root_endpoints.bytes)[id] : 0;
}

void window_count_request(window *win, text endpoint)
{
    uint64_t *requests =
        value_for(&win->endpoints, &win->requests, endpoint, sizeof *requests, ENDPOINTS_CAP);
    ++*(requests != NULL ? requests : &win->losses.labels);
}

uint32_t window_endpoint_count(const window *win)
{
    return win->endpoints.count;
}

text window_endpoint_at(const window *win, uint32_t index, uint64_t *requests)
{
    text name;
    name.bytes = intern_table_key(&win->endpoints, index, &name.size);
    *requests = ((const uint64_t *)win->requests.bytes)[index];
    return name;
}
