/* trace_id.h: a 128-bit trace id as the value of a label.
 *
 * It stays binary until an encoder needs it as text. Its first byte is NUL, which no text has.
 */
#pragma once

#include "base/text.h"

#include <stdint.h>

enum {
    PACKED_TRACE_ID_BYTES = 17
};

/* In both, the high half of `id` comes first. */
static inline text trace_id_pack(const uint64_t id[2], char out[PACKED_TRACE_ID_BYTES])
{
    out[0] = '\0';
    memcpy(out + 1, id, PACKED_TRACE_ID_BYTES - 1);
    return (text){out, PACKED_TRACE_ID_BYTES};
}

/* False if `value` is ordinary text. */
static inline bool trace_id_unpack(text value, uint64_t id[2])
{
    bool is_id = value.size == PACKED_TRACE_ID_BYTES && value.bytes[0] == '\0';
    if (is_id) {
        memcpy(id, value.bytes + 1, PACKED_TRACE_ID_BYTES - 1);
    }
    return is_id;
}
