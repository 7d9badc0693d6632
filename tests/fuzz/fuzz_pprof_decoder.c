/* The pprof decoder gives the same tables, or the same failure, however its input is cut up. */
#include "load/pprof_decoder.h"

#include <stdlib.h>
#include <string.h>

static void check(bool condition)
{
    if (!condition) {
        abort();
    }
}

static void check_equal(const buffer *one, const buffer *other)
{
    check(one->size == other->size);
    check(one->size == 0 || memcmp(one->bytes, other->bytes, one->size) == 0);
}

static void decode(pprof_decoder *decoder, const uint8_t *input, size_t size, size_t chunk)
{
    for (size_t at = 0; at < size && decoder->status == PPROF_OK; at += chunk) {
        pprof_decoder_feed(decoder, input + at, size - at < chunk ? size - at : chunk);
    }
    pprof_decoder_finish(decoder);
}

/* Returns the string index of the timestamp label, or -1 if the decoder found none. */
static long long compare(pprof_decoder settings, const uint8_t *input, size_t size)
{
    pprof_decoder whole = settings;
    pprof_decoder cut = settings;
    decode(&whole, input, size, size);
    decode(&cut, input, size, 1 + (size % 61));

    check(whole.status == cut.status && whole.skipped == cut.skipped);
    for (size_t i = 0; i < PPROF_TABLES; i++) {
        check_equal(&whole.tables[i], &cut.tables[i]);
    }
    for (size_t i = 0; i < PPROF_COLUMNS; i++) {
        check_equal(&whole.columns[i], &cut.columns[i]);
    }
    check_equal(&whole.lines, &cut.lines);
    check_equal(&whole.strings.keys, &cut.strings.keys);
    check_equal(&whole.stacks.keys, &cut.stacks.keys);
    check_equal(&whole.labels.keys, &cut.labels.keys);
    check_equal(&whole.label_sets.keys, &cut.label_sets.keys);
    check(whole.stacks.keys.size <= settings.max_frames * sizeof(uint64_t));

    long long timestamp_key = whole.timestamp_key;
    pprof_decoder_free(&whole);
    pprof_decoder_free(&cut);
    return timestamp_key;
}

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    /* Two passes, as the loader makes for a file whose samples come before its strings. */
    pprof_decoder settings = {.timestamp_label = "end_timestamp_ns",
                              .timestamp_key = -1,
                              .max_entries = 1 << 16,
                              .max_frames = 1 << 16};
    long long timestamp_key = compare(settings, input, size);
    settings.timestamp_key = timestamp_key < 0 ? 0 : timestamp_key;
    compare(settings, input, size);

    /* Limits that a short input can reach. */
    settings.max_entries = settings.max_frames = (uint32_t)(size % 97);
    compare(settings, input, size);
    return 0;
}
