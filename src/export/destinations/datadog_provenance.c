#include "export/destinations/datadog_provenance.h"

#include "base/hash.h"
#include "base/intern_table.h"
#include "export/blocking_call.h"
#include "export/encode/gzip.h"
#include "export/encode/json.h"
#include "os/clock.h"
#include "os/descriptor.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    HEAD_BYTES = 8 << 10, /* of METADATA, where the name and the version come first */
    MAX_FILE_BYTES = 8 << 20,
    MAX_JSON_BYTES = 1 << 20,
    MAX_NAMESPACE_DEPTH = 3,
    READ_BYTES = 32 << 10,
};

static const intern_cap PATHS_CAP = {1024, 256 << 10}; /* for one distribution */

typedef struct {
    uint64_t sources; /* their hash */
    buffer file;
} finished_search;

/* The first of this process, which is never freed. It spares each forked child a search of its own.
 */
static finished_search *_Atomic first_search;

struct provenance {
    blocking_call blocking_call;
    bool is_started;
    uint64_t sources;
    buffer stdlib;
    buffer python_version;
    buffer frozen_modules;
    buffer folders;
    buffer main_package;
    buffer file;
};

typedef struct {
    const char *folder;
    intern_table paths;      /* those that are its own, relative to `folder` */
    intern_table namespaces; /* folders that it shares with others, such as google/ */
} distribution;

static bool ends_with(text string, text suffix)
{
    return string.size >= suffix.size &&
           text_equal((text){string.bytes + string.size - suffix.size, suffix.size}, suffix);
}

static bool is_plain(text string)
{
    for (size_t i = 0; i < string.size; i++) {
        if ((unsigned char)string.bytes[i] < ' ' || (unsigned char)string.bytes[i] > '~') {
            return false;
        }
    }
    return string.size > 0;
}

/* Takes from `rest` all that comes before the first `end`, and that too. */
static text take_until(text *rest, char end)
{
    const char *found = rest->size > 0 ? memchr(rest->bytes, end, rest->size) : NULL;
    text taken = {rest->bytes, found != NULL ? (size_t)(found - rest->bytes) : rest->size};
    *rest = found != NULL ? (text){found + 1, rest->size - taken.size - 1} : TEXT("");
    return taken;
}

static text take_line(text *rest)
{
    text line = take_until(rest, '\n');
    return take_until(&line, '\r');
}

static bool join(char path[PATH_MAX], const char *folder, text name, const char *suffix)
{
    int size = snprintf(path, PATH_MAX, "%s/%.*s%s", folder, (int)name.size, name.bytes, suffix);
    return size > 0 && size < PATH_MAX;
}

static bool exists(const char *folder, text name, const char *suffix)
{
    char path[PATH_MAX];
    return join(path, folder, name, suffix) && access(path, F_OK) == 0;
}

/* Replaces `out` with the start of the file. False if there is nothing to read. */
static bool read_file(const char *folder, text name, const char *suffix, size_t limit, buffer *out)
{
    char path[PATH_MAX];
    out->size = 0;
    int fd = join(path, folder, name, suffix)
                 ? descriptor_above_stdio(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK))
                 : -1;
    if (fd < 0) {
        return false;
    }
    ssize_t got = 1;
    while (got > 0 && out->size < limit && buffer_reserve(out, READ_BYTES)) {
        got = read(fd, out->bytes + out->size, READ_BYTES);
        out->size += got > 0 ? (size_t)got : 0;
    }
    close(fd);
    return out->size > 0;
}

static text field_of(text metadata, text key)
{
    while (metadata.size > 0) {
        text line = take_line(&metadata);
        if (line.size > key.size && text_equal((text){line.bytes, key.size}, key)) {
            return (text){line.bytes + key.size, line.size - key.size};
        }
    }
    return TEXT("");
}

static bool has(const intern_table *table, text key)
{
    return intern_table_find(table, key.bytes, key.size) != INTERN_FULL;
}

/* Claims the outermost regular package that holds `file`, or else the file itself. */
static void claim(distribution *dist, text file)
{
    text rest = file;
    text path = file;
    for (int depth = 0; rest.size > 0; depth++) {
        text name = take_until(&rest, '/');
        path.size = (size_t)(name.bytes + name.size - file.bytes);
        if (rest.size == 0 || depth == MAX_NAMESPACE_DEPTH || has(&dist->paths, path) ||
            (!has(&dist->namespaces, path) && exists(dist->folder, path, "/__init__.py"))) {
            break;
        }
        intern_table_add(&dist->namespaces, path.bytes, path.size, PATHS_CAP);
    }
    if (is_plain(path)) {
        intern_table_add(&dist->paths, path.bytes, path.size, PATHS_CAP);
    }
}

static void claim_recorded_files(distribution *dist, text record)
{
    while (record.size > 0) {
        text line = take_line(&record);
        text file = take_until(&line, ',');
        if (ends_with(file, TEXT(".py")) && file.bytes[0] != '.' && file.bytes[0] != '/') {
            claim(dist, file);
        }
    }
}

/* For those that a system's package manager installed, which have no RECORD. */
static void claim_top_level_names(distribution *dist, text names)
{
    while (names.size > 0) {
        text name = take_line(&names);
        char file[NAME_MAX + 1];
        snprintf(file, sizeof file, "%.*s%s", (int)name.size, name.bytes,
                 exists(dist->folder, name, "") ? "" : ".py");
        if (is_plain(name) && exists(dist->folder, text_of(file), "")) {
            claim(dist, text_of(file));
        }
    }
}

/* As pip compares them: a name's case does not count, nor which of - _ . it is spelt with. */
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

static bool put_entry(buffer *json, const distribution *dist, const char *kind, text name,
                      text version)
{
    bool ok = put(json, ",{\"kind\":\"%s\",\"name\":", kind) && put_json_string(json, name) &&
              put(json, ",\"version\":") && put_json_string(json, version) &&
              put(json, ",\"paths\":[");
    for (uint32_t i = 0; ok && i < dist->paths.count; i++) {
        char path[PATH_MAX];
        text relative;
        relative.bytes = intern_table_key(&dist->paths, i, &relative.size);
        join(path, dist->folder, relative, "");
        ok = put(json, "%s", i > 0 ? "," : "") && put_json_string(json, text_of(path));
    }
    return ok && put(json, "]}");
}

/* `info` names its .dist-info or .egg-info. False when out of memory. */
static bool put_distribution(buffer *json, const provenance *self, const char *folder, text info)
{
    distribution dist = {.folder = folder};
    buffer file = {0};
    if (read_file(folder, info, "/RECORD", MAX_FILE_BYTES, &file)) {
        claim_recorded_files(&dist, buffer_text(&file));
    } else if (read_file(folder, info, "/top_level.txt", MAX_FILE_BYTES, &file)) {
        claim_top_level_names(&dist, buffer_text(&file));
    }
    bool ok = true;
    if (dist.paths.count > 0 && (read_file(folder, info, "/METADATA", HEAD_BYTES, &file) ||
                                 read_file(folder, info, "/PKG-INFO", HEAD_BYTES, &file))) {
        text name = field_of(buffer_text(&file), TEXT("Name: "));
        text version = field_of(buffer_text(&file), TEXT("Version: "));
        /* With no kind, it shows as the user's own code. */
        const char *kind = is_same_project(name, buffer_text(&self->main_package)) ? "" : "library";
        ok = !is_plain(name) || !is_plain(version) || put_entry(json, &dist, kind, name, version);
    }
    buffer_free(&file);
    intern_table_free(&dist.paths);
    intern_table_free(&dist.namespaces);
    return ok;
}

static bool put_folder(buffer *json, const provenance *self, const char *folder)
{
    DIR *listing = opendir(folder);
    if (listing == NULL) {
        return true;
    }
    /* Elsewhere an .egg-info is what a build has left beside the application's own source. */
    bool takes_eggs = ends_with(text_of(folder), TEXT("-packages"));
    bool ok = true;
    while (ok && json->size < MAX_JSON_BYTES) {
        /* NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this thread's own */
        const struct dirent *entry = readdir(listing);
        if (entry == NULL) {
            break;
        }
        text name = text_of(entry->d_name);
        if (ends_with(name, TEXT(".dist-info")) ||
            (takes_eggs && ends_with(name, TEXT(".egg-info")))) {
            ok = put_distribution(json, self, folder, name);
        }
    }
    closedir(listing);
    return ok;
}

static bool put_stdlib(buffer *json, const provenance *self)
{
    bool ok = put(json, "{\"kind\":\"standard library\",\"name\":\"stdlib\",\"version\":") &&
              put_json_string(json, buffer_text(&self->python_version)) &&
              put(json, ",\"paths\":[") && put_json_string(json, buffer_text(&self->stdlib));
    for (string_list rest = buffer_text(&self->frozen_modules); ok && rest.size > 0;) {
        char file[NAME_MAX + 1];
        snprintf(file, sizeof file, "<frozen %s>", string_list_take(&rest));
        ok = put(json, ",") && put_json_string(json, text_of(file));
    }
    return ok && put(json, "]}");
}

static void share(const provenance *self)
{
    finished_search *none = NULL;
    finished_search *copy = first_search == NULL ? calloc(1, sizeof *copy) : NULL;
    if (copy == NULL) {
        return;
    }
    copy->sources = self->sources;
    if (!buffer_append(&copy->file, self->file.bytes, self->file.size) ||
        !atomic_compare_exchange_strong(&first_search, &none, copy)) {
        buffer_free(&copy->file);
        free(copy);
    }
}

static const buffer *shared_file(const provenance *self)
{
    const finished_search *first = first_search;
    return first != NULL && first->sources == self->sources ? &first->file : NULL;
}

static void search(blocking_call *base)
{
    provenance *self = (provenance *)base;
    buffer json = {0};
    bool ok = put(&json, "{\"v1\":[") && put_stdlib(&json, self);
    for (string_list rest = buffer_text(&self->folders); ok && rest.size > 0;) {
        ok = put_folder(&json, self, string_list_take(&rest));
    }
    if (ok && put(&json, "]}")) {
        gzip_stream gzip;
        gzip_open(&gzip);
        gzip_write_bytes(&gzip, json.bytes, json.size);
        if (gzip_finish(&gzip, &self->file) == 0) {
            share(self);
        }
        gzip_close(&gzip);
    }
    buffer_free(&json);
}

static void dispose(blocking_call *base)
{
    provenance *self = (provenance *)base;
    buffer_free(&self->stdlib);
    buffer_free(&self->python_version);
    buffer_free(&self->frozen_modules);
    buffer_free(&self->folders);
    buffer_free(&self->main_package);
    buffer_free(&self->file);
    free(self);
}

static bool keep(buffer *to, text from)
{
    return buffer_append(to, from.bytes, from.size);
}

provenance *provenance_new(const code_sources *sources)
{
    provenance *self = sources->stdlib != NULL ? calloc(1, sizeof *self) : NULL;
    if (self != NULL && !(keep(&self->stdlib, text_of(sources->stdlib)) &&
                          keep(&self->python_version, text_of(sources->python_version)) &&
                          keep(&self->frozen_modules, sources->frozen_modules) &&
                          keep(&self->folders, sources->folders) &&
                          (sources->main_package == NULL ||
                           keep(&self->main_package, text_of(sources->main_package))))) {
        dispose(&self->blocking_call);
        return NULL;
    }
    if (self != NULL) {
        self->sources = hash_mix(hash_bytes(self->folders.bytes, self->folders.size),
                                 hash_bytes(self->main_package.bytes, self->main_package.size));
    }
    return self;
}

void provenance_free(provenance *self)
{
    if (self != NULL && self->is_started) {
        blocking_call_drop(&self->blocking_call);
    } else if (self != NULL) {
        dispose(&self->blocking_call);
    }
}

void provenance_start(provenance *self)
{
    static const blocking_call_kind kind = {.name = "ddprof-packages",
                                            .run = search,
                                            .dispose = dispose,
                                            .patience_ns = 800 * NS_PER_MS,
                                            .closes_all_it_opens = true};
    if (self != NULL && !self->is_started && shared_file(self) == NULL) {
        self->is_started = true;
        blocking_call_start(&self->blocking_call, &kind);
    }
}

void provenance_rest(provenance *self)
{
    if (self != NULL && self->is_started) {
        blocking_call_wait(&self->blocking_call);
    }
}

bool provenance_is_due_within(provenance *self, int64_t patience_ns)
{
    return self != NULL && self->is_started && !blocking_call_is_done(&self->blocking_call) &&
           clock_monotonic_ns() - self->blocking_call.started_ns < patience_ns;
}

const buffer *provenance_file(provenance *self)
{
    if (self != NULL && !self->is_started) {
        return shared_file(self);
    }
    if (self == NULL || !blocking_call_is_done(&self->blocking_call)) {
        return NULL;
    }
    blocking_call_wait(&self->blocking_call); /* its thread has only to be joined */
    return self->file.size > 0 ? &self->file : NULL;
}
