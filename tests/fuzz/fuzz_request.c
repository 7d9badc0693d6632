/* The parser of the control socket's requests, which any process of the same user can feed. */
#include "control/protocol.h"

#include <stdlib.h>
#include <string.h>

static void write_number(uint64_t number, int size, uint8_t *out)
{
    for (int i = 0; i < size; i++) {
        out[i] = (uint8_t)(number >> (8 * i));
    }
}

/* A request is accepted only if it is within bounds, and has no other spelling. */
static bool is_sound(const control_request *request, const uint8_t *bytes)
{
    uint8_t again[REQUEST_BYTES] = {'d', 'd', 'p', 'r', 'o', 'f', PROTOCOL_VERSION};
    again[7] = (uint8_t)request->kind;
    write_number(request->token, 8, again + 8);
    write_number((uint64_t)request->duration_ms, 4, again + 16);
    again[20] = (request->resumes ? FLAG_RESUME : 0) | (request->finishes ? FLAG_FINISH : 0);
    bool is_bounded = request->kind == REQUEST_RECORD || request->kind == REQUEST_WATCH
                          ? request->duration_ms > 0 && request->duration_ms <= MAX_DURATION_MS
                          : (request->kind == REQUEST_HELLO || request->kind == REQUEST_DUMP) &&
                                request->duration_ms == 0;
    return is_bounded && memcmp(again, bytes, REQUEST_BYTES) == 0;
}

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    uint8_t bytes[REQUEST_BYTES] = {0};
    memcpy(bytes, input, size < sizeof bytes ? size : sizeof bytes);
    control_request request = {.duration_ms = -1};
    bool is_accepted = request_parse(bytes, &request) == ANSWER_OK;
    if (is_accepted ? !is_sound(&request, bytes) : request.duration_ms != -1) {
        abort();
    }
    return 0;
}
