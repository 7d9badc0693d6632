/* profiles.h: reads back what the encoder wrote, and makes windows for it to write. */
#pragma once

#include "check.h"

#include "base/buffer.h"
#include "base/hash.h"
#include "profile.pb-c.h"
#include "profile/window.h"

#include <zlib.h>

/* The bytes must be exactly one gzip stream. */
static inline Pprof__Profile *decode(const void *bytes, size_t size)
{
    z_stream zlib = {.next_in = (Bytef *)bytes, .avail_in = (uInt)size};
    CHECK_EQ(inflateInit2(&zlib, MAX_WBITS + 16), Z_OK);
    buffer raw = {0};
    int status = Z_OK;
    while (status == Z_OK) {
        CHECK(buffer_reserve(&raw, 4096));
        zlib.next_out = raw.bytes + raw.size;
        zlib.avail_out = 4096;
        status = inflate(&zlib, Z_NO_FLUSH);
        raw.size = zlib.total_out;
    }
    CHECK(status == Z_STREAM_END && zlib.avail_in == 0);
    inflateEnd(&zlib);
    Pprof__Profile *profile = pprof__profile__unpack(NULL, raw.size, raw.bytes);
    CHECK(profile != NULL);
    buffer_free(&raw);
    return profile;
}

static inline bool string_is(const Pprof__Profile *profile, int64_t index, const char *expected)
{
    CHECK(index >= 0 && (size_t)index < profile->n_string_table);
    ProtobufCBinaryData string = profile->string_table[index];
    return text_equal((text){(const char *)string.data, string.len}, text_of(expected));
}

static inline bool has_comment(const Pprof__Profile *profile, const char *expected)
{
    for (size_t i = 0; i < profile->n_comment; i++) {
        if (string_is(profile, profile->comment[i], expected)) {
            return true;
        }
    }
    return false;
}

/* Frees the profile. */
static inline int64_t take_cpu_total(Pprof__Profile *profile)
{
    int64_t total = 0;
    for (size_t i = 0; i < profile->n_sample; i++) {
        total += profile->sample[i]->value[VALUE_CPU_TIME];
    }
    pprof__profile__free_unpacked(profile, NULL);
    return total;
}

/* A closed window of that many samples, each 1 ns of CPU and hard to compress. */
static inline window *window_of(int samples)
{
    window *win = window_new(true);
    frame_id frame = window_frame(win, &(frame_info){.name = TEXT("work"), .module = TEXT("app")});
    stack_id stack = window_stack(win, &frame, 1);
    uint64_t random = 0;
    for (int i = 0; i < samples; i++) {
        window_add(
            win, GROUP_TIME,
            &(sample){stack, LABELS_NONE, {1}, (int64_t)(random_next(&random) >> 1), ACCOUNT_NONE});
    }
    window_close(win, &(window_summary){.start_unix_ns = INT64_C(1767323045000000006),
                                        .duration_ns = 60000000000,
                                        .periods[GROUP_TIME] = 12800000,
                                        .ticks = 42});
    return win;
}
