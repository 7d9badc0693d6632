#include "export/destinations/datadog_provenance.h"

#include "base/hash.h"
#include "base/json.h"
#include "base/private_heap.h"
#include "export/destinations/distributions.h"
#include "export/encode/gzip.h"
#include "os/arenas.h"
#include "os/clock.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#define MAX_JSON_BYTES (1 << 20)

typedef struct {
    uint64_t sources_hash;
    buffer file;
} cached_file;

/* The first result in this process, which is never freed. Forked children reuse it. */
static cached_file *_Atomic cache;

typedef struct {
    blocking_call blocking_call;
    bool is_out_of_memory;
    bool is_suspended; /* interrupted, with more to read */
    uint64_t sources_hash;
    buffer folders;
    string_list folders_left;
    size_t position; /* in the first of those */
    buffer main_package;
    buffer json;
    buffer file;
} provenance;

/* Compares as pip does: case is ignored, and the separators - _ . are all equal. */
static bool is_same_project(text a, text b)
{
    for (size_t i = 0; i < a.size && a.size == b.size; i++) {
        unsigned char x = (unsigned char)a.bytes[i];
        unsigned char y = (unsigned char)b.bytes[i];
        if (tolower(x) != tolower(y) && (isalnum(x) || isalnum(y))) {
            return false;
        }
    }
    return a.size == b.size;
}

static bool append_distribution(void *context, const distribution *dist)
{
    provenance *self = context;
    buffer *json = &self->json;
    if (json->size >= MAX_JSON_BYTES) {
        return false;
    }
    /* Datadog shows an entry with no kind as the user's own code. */
    const char *kind =
        is_same_project(dist->name, buffer_text(&self->main_package)) ? "" : "library";
    bool ok = buffer_printf(json, ",{\"kind\":\"%s\",\"name\":", kind) &&
              json_append_string(json, dist->name) && buffer_printf(json, ",\"version\":") &&
              json_append_string(json, dist->version) && buffer_printf(json, ",\"paths\":[");
    for (uint32_t i = 0; ok && i < dist->paths.count; i++) {
        char path[PATH_MAX];
        size_t size;
        const char *relative = intern_table_key(&dist->paths, i, &size);
        snprintf(path, sizeof path, "%s/%.*s", dist->folder, (int)size, relative);
        ok = buffer_printf(json, "%s", i > 0 ? "," : "") && json_append_string(json, text_of(path));
    }
    self->is_out_of_memory = !ok || !buffer_printf(json, "]}");
    self->is_suspended = blocking_call_is_interrupted(&self->blocking_call);
    return !self->is_out_of_memory && !self->is_suspended;
}

static bool append_stdlib(buffer *json, const code_sources *sources)
{
    bool ok =
        buffer_printf(json, "{\"kind\":\"standard library\",\"name\":\"stdlib\",\"version\":") &&
        json_append_string(json, text_of(sources->python_version)) &&
        buffer_printf(json, ",\"paths\":[") && json_append_string(json, text_of(sources->stdlib));
    for (string_list rest = sources->frozen_modules; ok && rest.size > 0;) {
        char file[NAME_MAX + 1];
        snprintf(file, sizeof file, "<frozen %s>", string_list_take(&rest));
        ok = buffer_printf(json, ",") && json_append_string(json, text_of(file));
    }
    return ok && buffer_printf(json, "]}");
}

static void cache_store(const provenance *self)
{
    cached_file *none = NULL;
    cached_file *copy = cache == NULL ? private_calloc(1, sizeof *copy) : NULL;
    if (copy == NULL) {
        return;
    }
    copy->sources_hash = self->sources_hash;
    if (!buffer_append(&copy->file, self->file.bytes, self->file.size) ||
        !atomic_compare_exchange_strong(&cache, &none, copy)) {
        buffer_free(&copy->file);
        private_free(copy);
    }
}

static const buffer *cache_find(const provenance *self)
{
    const cached_file *cached = cache;
    return cached != NULL && cached->sources_hash == self->sources_hash ? &cached->file : NULL;
}

static void scan_folders(blocking_call *base)
{
    provenance *self = (provenance *)base;
    self->is_suspended = false;
    while (!self->is_out_of_memory && self->folders_left.size > 0) {
        distributions_for_each(self->folders_left.bytes, &self->position, append_distribution,
                               self);
        if (self->is_suspended) {
            return;
        }
        string_list_take(&self->folders_left);
        self->position = 0;
    }
    if (!self->is_out_of_memory && buffer_printf(&self->json, "]}")) {
        gzip_stream gzip;
        gzip_open(&gzip);
        gzip_write_bytes(&gzip, self->json.bytes, self->json.size);
        if (gzip_finish(&gzip, &self->file) == 0) {
            cache_store(self);
        }
        gzip_close(&gzip);
    }
    buffer_free(&self->json);
}

static void dispose(void *base)
{
    provenance *self = base;
    buffer_free(&self->folders);
    buffer_free(&self->main_package);
    buffer_free(&self->json);
    buffer_free(&self->file);
    private_free(self);
}

blocking_call *provenance_new(const code_sources *sources)
{
    static const blocking_call_kind kind = {.name = "ddprof-packages",
                                            .run = scan_folders,
                                            .dispose = dispose,
                                            .max_wait_ns = 800 * NS_PER_MS,
                                            .has_private_descriptors = true,
                                            .is_interruptible = true};
    provenance *self = sources->stdlib != NULL ? private_calloc(1, sizeof *self) : NULL;
    if (self == NULL) {
        return NULL;
    }
    text folders = sources->folders;
    text package = text_of(sources->main_package != NULL ? sources->main_package : "");
    if (!buffer_append(&self->folders, folders.bytes, folders.size) ||
        !buffer_append(&self->main_package, package.bytes, package.size) ||
        !buffer_printf(&self->json, "{\"v1\":[") || !append_stdlib(&self->json, sources)) {
        dispose(self);
        return NULL;
    }
    self->folders_left = buffer_text(&self->folders);
    self->sources_hash =
        hash_mix(hash_bytes(folders.bytes, folders.size), hash_bytes(package.bytes, package.size));
    return blocking_call_init(&self->blocking_call, &kind);
}

void provenance_start(blocking_call *scan)
{
    const provenance *self = (provenance *)scan;
    if (scan != NULL && blocking_call_is_done(scan) &&
        (scan->started_ns == 0 || self->is_suspended) && cache_find(self) == NULL) {
        blocking_call_wait(scan);  /* no call is under way, so this only joins */
        arenas_share_if_limited(); /* starting a thread calls malloc() */
        blocking_call_start(scan);
    }
}

const buffer *provenance_file(blocking_call *scan)
{
    if (scan == NULL || !blocking_call_is_done(scan)) {
        return NULL;
    }
    blocking_call_wait(scan); /* the call has ended, so this only joins */
    const provenance *self = (provenance *)scan;
    return self->file.size > 0 ? &self->file : cache_find(self);
}
