#include "control/protocol.h"

#include <string.h>

static const char MAGIC[] = "ddprof";

static uint64_t little_endian(const uint8_t *bytes, int size)
{
    uint64_t number = 0;
    for (int i = size - 1; i >= 0; i--) {
        number = number << 8 | bytes[i];
    }
    return number;
}

answer_status request_parse(const uint8_t bytes[REQUEST_BYTES], control_request *out)
{
    if (memcmp(bytes, MAGIC, sizeof MAGIC - 1) != 0) {
        return ANSWER_MALFORMED;
    }
    if (bytes[6] != PROTOCOL_VERSION) {
        return ANSWER_OTHER_VERSION;
    }
    uint8_t kind = bytes[7];
    uint64_t duration_ms = little_endian(bytes + 16, 4);
    uint64_t flags = little_endian(bytes + 20, 4);
    bool samples = kind == REQUEST_RECORD || kind == REQUEST_WATCH;
    if (kind < REQUEST_HELLO || kind > REQUEST_WATCH || samples != (duration_ms > 0) ||
        duration_ms > MAX_DURATION_MS || flags > (FLAG_RESUME | FLAG_FINISH)) {
        return ANSWER_MALFORMED;
    }
    *out = (control_request){.kind = (request_kind)kind,
                             .token = little_endian(bytes + 8, 8),
                             .duration_ms = (int64_t)duration_ms,
                             .resumes = flags & FLAG_RESUME,
                             .finishes = flags & FLAG_FINISH};
    return ANSWER_OK;
}

void message_header(message_kind kind, uint32_t size, uint8_t out[MESSAGE_HEADER_BYTES])
{
    out[0] = (uint8_t)kind;
    for (int i = 0; i < 4; i++) {
        out[1 + i] = (uint8_t)(size >> (8 * i));
    }
}
