/* sites.h: where a frame keeps what its current instruction is working on, and the managers of its
 * open `with` blocks. That is worked out from the bytecode once for each instruction.
 *
 * Ownership: the cache owns each site, which is valid until the next _trim(). All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    those of value_stack.h. _trim() empties it once it holds 8,192 sites.
 */
#pragma once

#include "base/addr_map.h"
#include "interp/stack/value_stack.h"

enum {
    MAX_OPEN_BLOCKS = 8,
    SITE_NAME_BYTES = 96,
    ARGUMENTS_UNKNOWN = UINT16_MAX,
};

/* A slot is an index among the frame's variables, which its value stack follows. */
typedef struct {
    enum {
        SITE_OTHER,
        SITE_CALL,  /* two slots hold the callable, and its `self` or NULL; the arguments follow */
        SITE_ENTER, /* before 3.14: one holds a manager, or its bound __exit__ */
    } kind;
    bool enters_block; /* it calls the __enter__ of a `with` statement */
    bool is_between_release_and_acquire;
    uint16_t slot;
    uint16_t argument_count;
    uint8_t block_count;
    uint16_t block_slots[MAX_OPEN_BLOCKS]; /* the last slot of each, the innermost first */
    uintptr_t plain_callable;              /* for the caller's use */

    bool is_named;
    uint8_t name_size;
    char *name;
} code_site;

typedef struct {
    addr_map by_position;
    decoded_code decoded;
    snapshot *scratch; /* separate, as the caller's may defer reads */
} site_cache;

/* NULL if a read failed, or when out of memory. Code that cannot be decoded gives an empty site. */
code_site *site_at(site_cache *cache, safe_reader *memory, code_position at);

/* As site_names.h spells it; may be empty. */
text site_name(site_cache *cache, safe_reader *memory, code_position at);

void site_cache_trim(site_cache *cache);
void site_cache_free(site_cache *cache);
