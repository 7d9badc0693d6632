#include "interp/cpython.h"

#include "interp/stack/sites.h"

#include "base/private_heap.h"
#include "interp/stack/site_names.h"

#include <opcode.h>

enum {
    MAX_SITES = 8192,
    MAX_NESTED_HANDLERS = 64,
};

/* The first slot of the value stack that an instruction takes an operand from. */
static int first_operand(const instruction *at)
{
    switch (at->opcode) {
#if !PY_AT_LEAST(12)
    case PRECALL: /* a specialised one makes the call itself */
        return depth_after(at) - 2;
#endif
#if PY_AT_LEAST(13)
    case CALL_KW:
#endif
    case CALL:
    case CALL_FUNCTION_EX:
        return depth_after(at) - 1;
    default:
        return at->depth - 1;
    }
}

static void describe_instruction(const decoded_code *code, size_t unit, code_site *site)
{
    const instruction *at = &instructions_of(code)[unit];
    switch (at->opcode) {
#if !PY_AT_LEAST(12)
    case PRECALL:
#endif
#if PY_AT_LEAST(13)
    case CALL_KW:
#endif
    case CALL:
    case CALL_FUNCTION_EX:
        site->kind = SITE_CALL;
        site->argument_count = at->opcode != CALL_FUNCTION_EX && at->argument < ARGUMENTS_UNKNOWN
                                   ? (uint16_t)at->argument
                                   : ARGUMENTS_UNKNOWN;
#if PY_AT_LEAST(14)
        site->enters_block =
            unit > 0 &&
            instructions_of(code)[instruction_start(code, unit - 1)].opcode == LOAD_SPECIAL;
#endif
        return;
#if !PY_AT_LEAST(14)
    case BEFORE_WITH:
        site->kind = SITE_ENTER;
        site->enters_block = true;
        return;
#endif
    default:
        return;
    }
}

/* A handler is itself inside the next one outward. That of a `with` block calls __exit__ at once.
 */
static void find_blocks(const decoded_code *code, size_t unit, size_t variables, code_site *site)
{
    const instruction *all = instructions_of(code);
    size_t units = BUFFER_COUNT(code->instructions, instruction);
    const handler_range *handler = handler_at(code, unit);
    for (int i = 0; handler != NULL && i < MAX_NESTED_HANDLERS; i++) {
        size_t target = handler->target;
        if (target + 1 < units && all[target + 1].opcode == WITH_EXCEPT_START &&
            handler->depth > 0 && site->block_count < MAX_OPEN_BLOCKS) {
            site->block_slots[site->block_count++] = (uint16_t)(variables + handler->depth - 1);
        }
        handler = handler_at(code, target);
    }
}

static bool decode(site_cache *cache, safe_reader *memory, code_position at, size_t *unit)
{
    cache->scratch = cache->scratch != NULL ? cache->scratch : snapshot_new(memory);
    if (cache->scratch == NULL || (uint32_t)at.unit >= at.code->units ||
        !code_decode(cache->scratch, at.code, &cache->decoded)) {
        return false;
    }
    *unit = instruction_start(&cache->decoded, (size_t)at.unit);
    return instructions_of(&cache->decoded)[*unit].depth != DEPTH_UNKNOWN;
}

code_site *site_at(site_cache *cache, safe_reader *memory, code_position at)
{
    uint64_t key = (uint64_t)at.code->serial << 32 | (uint32_t)(at.unit + 2);
    code_site *site = addr_map_get(&cache->by_position, key);
    if (site != NULL) {
        return site;
    }
    uint64_t failures = memory->failures;
    code_site found = {0};
    size_t unit;
    if (decode(cache, memory, at, &unit)) {
        int slot = first_operand(&instructions_of(&cache->decoded)[unit]);
        if (slot >= 0) {
            found.slot = (uint16_t)(at.code->variable_count + slot);
            describe_instruction(&cache->decoded, unit, &found);
        }
        find_blocks(&cache->decoded, unit, at.code->variable_count, &found);
        found.is_between_release_and_acquire =
            is_between_release_and_acquire(cache->scratch, &cache->decoded, unit);
    }
    bool is_final = cache->scratch != NULL && memory->failures == failures;
    site = is_final && cache->by_position.count < 2 * (size_t)MAX_SITES
               ? private_malloc(sizeof *site)
               : NULL;
    if (site == NULL || !addr_map_put(&cache->by_position, key, site)) {
        private_free(site);
        return NULL;
    }
    *site = found;
    return site;
}

text site_name(site_cache *cache, safe_reader *memory, code_position at)
{
    code_site *site = site_at(cache, memory, at);
    if (site != NULL && !site->is_named) {
        uint64_t failures = memory->failures;
        size_t unit;
        site->name = site->name != NULL ? site->name : private_malloc(SITE_NAME_BYTES);
        if (site->name != NULL && decode(cache, memory, at, &unit)) {
            site->name_size =
                (uint8_t)site_name_spell(cache->scratch, at.code, &cache->decoded, unit,
                                         first_operand(&instructions_of(&cache->decoded)[unit]),
                                         site->name, SITE_NAME_BYTES);
        }
        site->is_named = site->name != NULL && memory->failures == failures;
    }
    return site != NULL && site->is_named ? (text){site->name, site->name_size} : TEXT("");
}

static void clear(site_cache *cache)
{
    for (size_t i = 0; i < cache->by_position.capacity; i++) {
        code_site *site = cache->by_position.slots[i].value;
        if (cache->by_position.slots[i].key != 0) {
            private_free(site->name);
            private_free(site);
        }
    }
    addr_map_free(&cache->by_position);
    decoded_code_free(&cache->decoded);
}

void site_cache_trim(site_cache *cache)
{
    if (cache->by_position.count >= MAX_SITES) {
        clear(cache);
    }
}

void site_cache_free(site_cache *cache)
{
    clear(cache);
    snapshot_free(cache->scratch);
}
