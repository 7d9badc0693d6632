/* code_cache.h: what we need of each code object, read once.
 *
 * Ownership: the cache owns every code_info, which is valid until the next _trim() or _sweep().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    _trim() empties the cache once it holds 8 MiB. Names and paths are truncated at 1 KiB,
 *            and line tables at 3 MiB; positions beyond that have no line.
 */
#pragma once

#include "base/snapshot.h"
#include "base/text.h"
#include "interp/stack/bytecode.h"
#include "interp/stack/line_table.h"

typedef struct code_cache code_cache;

typedef struct code_info {
    uintptr_t address;
    uint32_t stamp;
    uint32_t units;
    uint32_t serial; /* unique in one cache, until it wraps */
    uint32_t first_traceable;
    uint32_t classified; /* the length of `kinds` */
    bool is_ours;        /* part of this package */
    bool is_coroutine;
    bool has_with; /* or may have */
    bool was_used;
    uint32_t frame_bytes;
    uint16_t variable_count;
    uint16_t first_cell; /* the variables from here on are cells; so are some arguments */
    uint32_t allocated_bytes;
    uint32_t name_id; /* the low bits of co_name's address; names are interned */
    uint32_t used_name_count;
    const uint32_t *used_names; /* ids of the global and attribute names in co_names */
    const uint8_t *kinds;
    int32_t first_line;
    text name;
    text module;
    text file;
    const uint8_t *line_table;
    size_t line_table_size;
    struct code_info *older;
} code_info;

/* A position in a code object. */
typedef struct {
    const code_info *code;
    int32_t unit; /* -1 before the first instruction */
} code_position;

code_cache *code_cache_new(safe_reader *reader); /* NULL when out of memory */
void code_cache_free(code_cache *cache);         /* accepts NULL */
void code_cache_trim(code_cache *cache);

/* Evicts the entries not used since the last sweep. Most are of code that has been freed. */
void code_cache_sweep(code_cache *cache);

/* The code object at `address` that has `stamp`, or NULL. `globals` gives its module's name. */
const code_info *code_cache_find(code_cache *cache, uintptr_t address, uint32_t stamp,
                                 uintptr_t globals);

/* Changes whenever a code object has had to be read. */
uint32_t code_cache_reads(const code_cache *cache);

/* Finds the position of a copied interpreter frame. False if it is torn, or a read was deferred. */
bool code_position_of(code_cache *cache, snapshot *snap, const void *frame, code_position *out);

static inline instruction_kind code_instruction_kind(code_position at)
{
    return (uint32_t)at.unit < at.code->classified ? at.code->kinds[at.unit] : INSTRUCTION_UNKNOWN;
}

/* Whether the source of `caller` uses the name of `callee`, or contains its definition. */
bool code_refers_to(const code_info *caller, const code_info *callee);

source_position code_source_position(code_position at);
