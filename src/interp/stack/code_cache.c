#include "interp/cpython.h"

#include "interp/stack/code_cache.h"

#include "base/addr_map.h"
#include "base/private_heap.h"
#include "interp/objects.h"
#include "interp/stack/code_identity.h"

enum {
    MAX_CACHE_BYTES = 8 << 20,
    MAX_TEXT_BYTES = 1024,
    MAX_USED_NAMES = 128,
    MAX_LINE_TABLE_BYTES = 3 << 20,
    MAX_CLASSIFIED_UNITS = 256 << 10,
    MAX_BYTECODE_COPIES = 1 << 20,
    BYTECODE_OFFSET = offsetof(PyCodeObject, co_code_adaptive),
};

struct code_cache {
    addr_map by_address;
    code_info *newest; /* of all entries, replaced ones included */
    size_t bytes;
    uint32_t serial;
    snapshot *scratch; /* separate, as the caller's may defer reads or save them as a plan */
};

typedef struct {
    char bytes[MAX_TEXT_BYTES];
    size_t size;
} long_name;

code_cache *code_cache_new(safe_reader *reader)
{
    code_cache *cache = private_calloc(1, sizeof *cache);
    snapshot *scratch = snapshot_new(reader);
    if (cache == NULL || scratch == NULL) {
        private_free(cache);
        snapshot_free(scratch);
        return NULL;
    }
    cache->scratch = scratch;
    return cache;
}

static void evict(code_cache *cache, bool even_if_used)
{
    for (code_info **link = &cache->newest; *link != NULL;) {
        code_info *code = *link;
        if (code->was_used && !even_if_used) {
            code->was_used = false;
            link = &code->older;
            continue;
        }
        if (addr_map_get(&cache->by_address, code->address) == code) {
            addr_map_remove(&cache->by_address, code->address);
        }
        *link = code->older;
        cache->bytes -= code->allocated_bytes;
        private_free(code);
    }
}

void code_cache_sweep(code_cache *cache)
{
    evict(cache, false);
}

void code_cache_free(code_cache *cache)
{
    if (cache != NULL) {
        evict(cache, true);
        addr_map_free(&cache->by_address);
        snapshot_free(cache->scratch);
        private_free(cache);
    }
}

void code_cache_trim(code_cache *cache)
{
    if (cache->bytes > MAX_CACHE_BYTES) {
        evict(cache, true);
    }
}

static bool read_name(snapshot *snap, uintptr_t string, long_name *name)
{
    name->size = 0;
    return string_value(snap, string, name->bytes, sizeof name->bytes, &name->size);
}

static const uint8_t *read_line_table(snapshot *snap, uintptr_t table, size_t *size)
{
    size_t start = offsetof(PyBytesObject, ob_sval);
    *size = object_field(snap, table, &PyBytes_Type, offsetof(PyVarObject, ob_size));
    *size = *size < MAX_LINE_TABLE_BYTES ? *size : MAX_LINE_TABLE_BYTES;
    const uint8_t *copy = snapshot_get(snap, table, start + *size, 0);
    return copy != NULL ? copy + start : NULL;
}

static size_t read_used_names(snapshot *snap, uintptr_t names, uint32_t ids[MAX_USED_NAMES])
{
    size_t count = object_field(snap, names, &PyTuple_Type, offsetof(PyVarObject, ob_size));
    count = count < MAX_USED_NAMES ? count : MAX_USED_NAMES;
    for (size_t i = count; i > 0; i--) { /* backwards, so that the first read copies them all */
        ids[i - 1] = (uint32_t)tuple_item(snap, names, i - 1);
    }
    return count;
}

static bool is_our_module(text module)
{
    return text_equal(module, TEXT("ddprof_native")) ||
           text_starts_with(module, TEXT("ddprof_native."));
}

static text append(char **next, const void *bytes, size_t size)
{
    text stored = {memcpy(*next, bytes, size), size};
    *next += size;
    return stored;
}

static code_info *read_code(code_cache *cache, uintptr_t address, uint32_t stamp, uintptr_t globals)
{
    snapshot *snap = cache->scratch;
    uint64_t failures = snapshot_failures(snap);
    snapshot_reset(snap, false);
    const PyCodeObject *code = snapshot_get(snap, address, BYTECODE_OFFSET, 1024);
    if (code == NULL || !code_copy_matches(code, address, stamp) ||
        (size_t)code->ob_base.ob_size > INT32_MAX) {
        return NULL;
    }
    snapshot_want(snap, ADDRESS(code->co_qualname), OBJECT_AHEAD_BYTES);
    snapshot_want(snap, ADDRESS(code->co_filename), OBJECT_AHEAD_BYTES);
    snapshot_want(snap, ADDRESS(code->co_linetable), OBJECT_AHEAD_BYTES);
    snapshot_want(snap, ADDRESS(code->co_names), OBJECT_AHEAD_BYTES);
    snapshot_want(snap, globals, sizeof(PyDictObject));

    long_name name;
    long_name file;
    long_name module;
    size_t table_size;
    size_t units = (size_t)code->ob_base.ob_size;
    size_t classified = units < MAX_CLASSIFIED_UNITS ? units : MAX_CLASSIFIED_UNITS;
    const uint8_t *table = read_line_table(snap, ADDRESS(code->co_linetable), &table_size);
    const uint8_t *whole =
        snapshot_get(snap, address, BYTECODE_OFFSET + (classified * CODE_UNIT_BYTES), 0);
    if (table == NULL || whole == NULL || !read_name(snap, ADDRESS(code->co_qualname), &name) ||
        !read_name(snap, ADDRESS(code->co_filename), &file)) {
        return NULL;
    }
    read_name(snap, dict_item(snap, globals, layout.keys.module_name), &module);

    uint32_t used_names[MAX_USED_NAMES];
    size_t used_name_count = read_used_names(snap, ADDRESS(code->co_names), used_names);
    if (snapshot_failures(snap) != failures) {
        return NULL; /* or the entry would lack its module or its names for good */
    }

    size_t used_name_bytes = used_name_count * sizeof *used_names;
    size_t bytes = sizeof(code_info) + used_name_bytes + classified + table_size + name.size +
                   file.size + module.size;
    code_info *info = private_malloc(bytes);
    if (info == NULL) {
        return NULL;
    }
    uint8_t *kinds = (uint8_t *)(info + 1) + used_name_bytes;
    bool has_with = bytecode_classify(whole + BYTECODE_OFFSET, classified, kinds);
    *info = (code_info){
        .address = address,
        .stamp = stamp,
        .units = (uint32_t)units,
        .serial = ++cache->serial,
        .first_traceable = (uint32_t)code->_co_firsttraceable,
        .classified = (uint32_t)classified,
        .is_coroutine = (code->co_flags & CO_COROUTINE) != 0,
        .has_with = has_with,
        .frame_bytes = (uint32_t)code_frame_bytes(code),
        .variable_count = (uint16_t)code->co_nlocalsplus,
        .first_cell = (uint16_t)code->co_nlocals,
        .allocated_bytes = (uint32_t)bytes,
        .name_id = (uint32_t)ADDRESS(code->co_name),
        .used_name_count = (uint32_t)used_name_count,
        .used_names = memcpy(info + 1, used_names, used_name_bytes),
        .kinds = kinds,
        .first_line = code->co_firstlineno,
        .line_table_size = table_size,
        .older = cache->newest,
    };
    char *next = (char *)kinds + classified;
    info->name = append(&next, name.bytes, name.size);
    info->file = append(&next, file.bytes, file.size);
    info->module = append(&next, module.bytes, module.size);
    info->line_table = (const uint8_t *)append(&next, table, table_size).bytes;
    info->is_ours = is_our_module(info->module);
    cache->newest = info;
    cache->bytes += bytes;

    /* If the code object was freed meanwhile, the strings we read may belong to something else. */
    snapshot_reset(snap, false);
    code = snapshot_get(snap, address, BYTECODE_OFFSET, 0);
    return code != NULL && code_copy_matches(code, address, stamp) ? info : NULL;
}

const code_info *code_cache_find(code_cache *cache, uintptr_t address, uint32_t stamp,
                                 uintptr_t globals)
{
    code_info *info = addr_map_get(&cache->by_address, address);
    if (info != NULL && (info->stamp == stamp || code_stamp_renewed(address, info->stamp) ==
                                                     code_stamp_renewed(address, stamp))) {
        info->was_used = true;
        return info;
    }
    stamp = code_stamp_renewed(address, stamp);
    /* Stop at twice the cap, or one tick's stacks or torn reads could grow it without limit. */
    info = cache->bytes < 2 * (size_t)MAX_CACHE_BYTES ? read_code(cache, address, stamp, globals)
                                                      : NULL;
    if (info != NULL) {
        addr_map_put(&cache->by_address, address, info);
    }
    return info;
}

uint32_t code_cache_reads(const code_cache *cache)
{
    return cache->serial;
}

static uintptr_t bytecode_start(snapshot *snap, uintptr_t code, const py_frame *frame)
{
#ifdef Py_GIL_DISABLED
    int32_t copy = frame->tlbc_index; /* each thread may have its own copy of the bytecode */
    if (copy > 0 && copy < MAX_BYTECODE_COPIES) {
        uintptr_t copies = snapshot_word(snap, code + offsetof(PyCodeObject, co_tlbc), 0);
        return snapshot_word(
            snap, copies + offsetof(_PyCodeArray, entries) + ((size_t)copy * WORD_BYTES), 0);
    }
#else
    (void)snap;
    (void)frame;
#endif
    return code + BYTECODE_OFFSET;
}

bool code_position_of(code_cache *cache, snapshot *snap, const void *frame, code_position *out)
{
    const py_frame *copy = frame;
    uintptr_t address = frame_code(copy);
    uint32_t stamp;
    if (address == 0 || !code_stamp_read(snap, address, &stamp)) {
        return false;
    }
    uintptr_t start = bytecode_start(snap, address, copy);
    uintptr_t unit_from_one = (frame_instruction(copy) + CODE_UNIT_BYTES - start) / CODE_UNIT_BYTES;
    out->code = unit_from_one <= INT32_MAX
                    ? code_cache_find(cache, address, stamp, ADDRESS(copy->f_globals))
                    : NULL;
    out->unit = (int32_t)(unit_from_one - 1);
    return out->code != NULL && unit_from_one <= out->code->units;
}

bool code_refers_to(const code_info *caller, const code_info *callee)
{
    for (size_t i = 0; i < caller->used_name_count; i++) {
        if (caller->used_names[i] == callee->name_id) {
            return true;
        }
    }
    text outer = caller->name;
    return callee->name.size > outer.size && callee->name.bytes[outer.size] == '.' &&
           text_starts_with(callee->name, outer);
}

source_position code_source_position(code_position at)
{
    const code_info *code = at.code;
    return line_table_find(code->line_table, code->line_table_size, code->first_line,
                           at.unit > 0 ? (size_t)at.unit : 0);
}
