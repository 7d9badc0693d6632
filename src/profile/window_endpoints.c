/* window_endpoints.c: the endpoint of each request in a window, and the count for each endpoint. */
#include "profile/keys.h"
#include "profile/window_layout.h"

static const intern_cap ENDPOINTS_CAP = {1024, 128 << 10};

static string_id add_label_string(window *win, text string)
{
    uint32_t id = intern_table_add(&win->tables.strings[STRINGS_OF_LABELS], string.bytes,
                                   string.size, win->caps.label_strings);
    return id != INTERN_FULL ? id : 0;
}

static void name_endpoint(window *win, uint64_t root_span_id, text name, bool only_if_named)
{
    if (win->omits_endpoints || (only_if_named && window_endpoint_of(win, root_span_id) == 0)) {
        return;
    }
    if (win->root_key == 0) {
        win->endpoint_key = add_label_string(win, TEXT(LABEL_ENDPOINT));
        win->root_key = win->endpoint_key != 0 ? add_label_string(win, TEXT(LABEL_ROOT_SPAN)) : 0;
    }
    string_id *endpoint = intern_table_value(&win->tables.roots, &root_span_id, sizeof root_span_id,
                                             sizeof *endpoint, win->caps.label_sets);
    if (endpoint == NULL) {
        win->unlisted_root.root_span_id = root_span_id;
        endpoint = &win->unlisted_root.endpoint;
    }
    *endpoint = add_label_string(win, name);
    win->losses.labels += *endpoint == 0 || win->root_key == 0;
}

void window_name_endpoint(window *win, uint64_t root_span_id, text name, bool only_if_named)
{
    name_endpoint(win, root_span_id, name, only_if_named);
    for (size_t i = 0; i < window_unmerged_parts(win); i++) {
        name_endpoint(window_source_at(win, i), root_span_id, name, true);
    }
}

string_id window_endpoint_of(const window *win, uint64_t root_span_id)
{
    uint32_t id = intern_table_find(&win->tables.roots, &root_span_id, sizeof root_span_id);
    if (id != INTERN_FULL) {
        return BUFFER_ITEMS(win->tables.roots.values, string_id)[id];
    }
    return root_span_id == win->unlisted_root.root_span_id ? win->unlisted_root.endpoint : 0;
}

void window_count_requests(window *win, text endpoint, uint64_t count)
{
    if (win->omits_endpoints) {
        return;
    }
    uint64_t *requests = intern_table_value(&win->tables.endpoints, endpoint.bytes, endpoint.size,
                                            sizeof *requests, ENDPOINTS_CAP);
    *(requests != NULL ? requests : &win->losses.labels) += count;
}

void window_omit_endpoints(window *win)
{
    win->omits_endpoints = true;
}

uint32_t window_endpoint_count(const window *win)
{
    return win->tables.endpoints.count;
}

text window_endpoint_at(const window *win, uint32_t index, uint64_t *requests)
{
    text name;
    name.bytes = intern_table_key(&win->tables.endpoints, index, &name.size);
    *requests = BUFFER_ITEMS(win->tables.endpoints.values, uint64_t)[index];
    return name;
}
