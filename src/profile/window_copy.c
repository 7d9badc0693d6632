/* window_copy.c: a copy of a window, which can be closed and written while the original is open. */
#include "profile/window_layout.h"

#include <stdlib.h>

/* On entry `buf` shares the original's memory. On return it has its own, or is empty. */
static void unshare_buffer(buffer *buf, bool *ok)
{
    buffer shared = buffer_take(buf);
    if (*ok && shared.bytes != NULL) { /* even an empty key needs an address */
        *ok = buffer_reserve(buf, shared.size + 1) && buffer_append(buf, shared.bytes, shared.size);
    }
}

static void unshare_table(intern_table *table, bool *ok)
{
    unshare_buffer(&table->keys, ok);
    unshare_buffer(&table->entries, ok);
    unshare_buffer(&table->slots, ok);
}

window *window_copy(const window *win)
{
    window *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        return NULL;
    }
    *copy = *win;
    bool ok = true;
    for (int pool = 0; pool < STRING_POOLS; pool++) {
        unshare_table(&copy->strings[pool], &ok);
    }
    unshare_table(&copy->frames, &ok);
    unshare_table(&copy->stacks, &ok);
    unshare_table(&copy->label_sets, &ok);
    unshare_table(&copy->roots, &ok);
    unshare_table(&copy->endpoints, &ok);
    unshare_buffer(&copy->root_endpoints, &ok);
    unshare_buffer(&copy->requests, &ok);
    unshare_buffer(&copy->rows, &ok);
    for (int group = 0; group < SAMPLE_GROUPS; group++) {
        unshare_table(&copy->sums[group].keys, &ok);
        unshare_buffer(&copy->sums[group].sums, &ok);
    }
    if (!ok) {
        window_free(copy);
        return NULL;
    }
    return copy;
}
