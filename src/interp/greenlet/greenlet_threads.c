#include "interp/greenlet/greenlet_threads.h"

#include <stdatomic.h>
#include <stddef.h>

enum {
    BUCKETS = 128,
    WAYS = 8,
};

typedef struct {
    _Atomic uint64_t ident;
    _Atomic uint64_t last_id;
    _Atomic uintptr_t main, hub, state;
} entry;

static entry table[BUCKETS][WAYS];

static entry *bucket_of(uint64_t ident)
{
    return table[((ident * 0x9E3779B97F4A7C15ULL) >> 40) % BUCKETS];
}

static entry *find(uint64_t ident)
{
    entry *bucket = bucket_of(ident);
    for (size_t i = 0; i < WAYS && bucket[i].ident != 0; i++) {
        if (bucket[i].ident == ident) {
            return &bucket[i];
        }
    }
    return NULL;
}

/* An empty entry, or else that of the oldest thread. Hubs are known only once, so they go last. */
static entry *claim(uint64_t ident)
{
    entry *bucket = bucket_of(ident);
    entry *oldest = bucket;
    for (size_t i = 0; i < WAYS; i++) {
        entry *e = &bucket[i];
        if (atomic_compare_exchange_strong(&e->ident, &(uint64_t){0}, ident)) {
            return e;
        }
        if ((e->hub != 0) == (oldest->hub != 0) ? e->last_id < oldest->last_id : e->hub == 0) {
            oldest = e;
        }
    }
    uint64_t evicted = oldest->ident;
    oldest->last_id = 0;
    return atomic_compare_exchange_strong(&oldest->ident, &evicted, ident) ? oldest : NULL;
}

void greenlet_threads_note(uint64_t ident, uint64_t id, greenlet_thread thread)
{
    entry *e = find(ident);
    e = e != NULL ? e : claim(ident);
    if (e == NULL) {
        return;
    }
    if (e->main != thread.main || e->state != thread.state || e->last_id < id) {
        e->hub = 0;
        e->main = thread.main;
        e->state = thread.state;
        e->last_id = id;
    }
    if (thread.hub != 0) {
        e->hub = thread.hub;
    }
}

greenlet_thread greenlet_threads_find(uint64_t ident, uint64_t id)
{
    const entry *e = find(ident);
    return e != NULL && id <= e->last_id ? (greenlet_thread){e->main, e->hub, e->state}
                                         : (greenlet_thread){0};
}

void greenlet_threads_forget_hub(uint64_t ident)
{
    entry *e = find(ident);
    if (e != NULL) {
        e->hub = 0;
    }
}
