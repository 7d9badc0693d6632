#include "export/destinations/distributions.h"

#include "os/file.h"
#include "os/folder.h"

#include <stdio.h>

enum {
    HEAD_BYTES = 8 << 10, /* of METADATA, where the name and the version come first */
    MAX_FILE_BYTES = 8 << 20,
    MAX_NAMESPACE_DEPTH = 3,
};

static const intern_cap PATHS_CAP = {1024, 256 << 10}; /* for one distribution */

typedef struct {
    const char *folder;
    distribution_visitor visit;
    void *context;
    size_t skipped;
    size_t seen;
} folder_scan;

static bool ends_with(text string, text suffix)
{
    return string.size >= suffix.size &&
           text_equal((text){string.bytes + string.size - suffix.size, suffix.size}, suffix);
}

static bool is_printable(text string)
{
    for (size_t i = 0; i < string.size; i++) {
        if ((unsigned char)string.bytes[i] < ' ' || (unsigned char)string.bytes[i] > '~') {
            return false;
        }
    }
    return string.size > 0;
}

static text take_line(text *rest)
{
    text line = text_take_until(rest, '\n');
    return text_take_until(&line, '\r');
}

static bool join(char path[PATH_MAX], const char *folder, text name, const char *suffix)
{
    int size = snprintf(path, PATH_MAX, "%s/%.*s%s", folder, (int)name.size, name.bytes, suffix);
    return size > 0 && size < PATH_MAX;
}

static bool exists(const char *folder, text name, const char *suffix)
{
    char path[PATH_MAX];
    return join(path, folder, name, suffix) && file_exists(path);
}

static bool append_chunk(void *out, const void *bytes, size_t size)
{
    return buffer_append(out, bytes, size);
}

/* Replaces `out` with the start of the file. False if there is nothing to read. */
static bool read_file(const char *folder, text name, const char *suffix, size_t limit, buffer *out)
{
    char path[PATH_MAX];
    out->size = 0;
    if (join(path, folder, name, suffix)) {
        file_read(path, limit, append_chunk, out);
    }
    return out->size > 0;
}

static text field_of(text metadata, text key)
{
    while (metadata.size > 0) {
        text line = take_line(&metadata);
        if (line.size > key.size && text_starts_with(line, key)) {
            return (text){line.bytes + key.size, line.size - key.size};
        }
    }
    return TEXT("");
}

static bool has(const intern_table *table, text key)
{
    return intern_table_find(table, key.bytes, key.size) != INTERN_FULL;
}

/* Adds the outermost regular package that holds `file`, or else the file itself. */
static void add_path(distribution *dist, text file)
{
    text rest = file;
    text path = file;
    for (int depth = 0; rest.size > 0; depth++) {
        text name = text_take_until(&rest, '/');
        path.size = (size_t)(name.bytes + name.size - file.bytes);
        if (rest.size == 0 || depth == MAX_NAMESPACE_DEPTH || has(&dist->paths, path) ||
            (!has(&dist->namespaces, path) && exists(dist->folder, path, "/__init__.py"))) {
            break;
        }
        intern_table_add(&dist->namespaces, path.bytes, path.size, PATHS_CAP);
    }
    if (is_printable(path)) {
        intern_table_add(&dist->paths, path.bytes, path.size, PATHS_CAP);
    }
}

static void add_recorded_files(distribution *dist, text record)
{
    while (record.size > 0) {
        text line = take_line(&record);
        text file = text_take_until(&line, ',');
        if (ends_with(file, TEXT(".py")) && file.bytes[0] != '.' && file.bytes[0] != '/') {
            add_path(dist, file);
        }
    }
}

/* A distribution that the system's package manager installed has no RECORD. */
static void add_top_level_names(distribution *dist, text names)
{
    while (names.size > 0) {
        text name = take_line(&names);
        char file[NAME_MAX + 1];
        snprintf(file, sizeof file, "%.*s%s", (int)name.size, name.bytes,
                 exists(dist->folder, name, "") ? "" : ".py");
        if (is_printable(name) && exists(dist->folder, text_of(file), "")) {
            add_path(dist, text_of(file));
        }
    }
}

static bool visit_entry(void *context, const char *entry)
{
    folder_scan *scan = context;
    if (scan->seen++ < scan->skipped) {
        return true;
    }
    const char *folder = scan->folder;
    text info = text_of(entry);
    /* Outside *-packages, an .egg-info is what a build has left beside the application's source. */
    if (!ends_with(info, TEXT(".dist-info")) &&
        !(ends_with(info, TEXT(".egg-info")) && ends_with(text_of(folder), TEXT("-packages")))) {
        return true;
    }
    distribution dist = {.folder = folder};
    buffer file = {0};
    if (read_file(folder, info, "/RECORD", MAX_FILE_BYTES, &file)) {
        add_recorded_files(&dist, buffer_text(&file));
    } else if (read_file(folder, info, "/top_level.txt", MAX_FILE_BYTES, &file)) {
        add_top_level_names(&dist, buffer_text(&file));
    }
    if (dist.paths.count > 0 && (read_file(folder, info, "/METADATA", HEAD_BYTES, &file) ||
                                 read_file(folder, info, "/PKG-INFO", HEAD_BYTES, &file))) {
        dist.name = field_of(buffer_text(&file), TEXT("Name: "));
        dist.version = field_of(buffer_text(&file), TEXT("Version: "));
    }
    bool wants_more = !is_printable(dist.name) || !is_printable(dist.version) ||
                      scan->visit(scan->context, &dist);
    buffer_free(&file);
    intern_table_free(&dist.paths);
    intern_table_free(&dist.namespaces);
    return wants_more;
}

void distributions_for_each(const char *folder, size_t *position, distribution_visitor visit,
                            void *context)
{
    folder_scan scan = {.folder = folder, .visit = visit, .context = context, .skipped = *position};
    folder_list(folder, visit_entry, &scan);
    *position = scan.seen;
}
