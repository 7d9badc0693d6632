/* json.h: appends JSON to a buffer. Any thread may call. Both return false when out of memory. */
#pragma once

#include "base/buffer.h"

/* Also returns false if the formatted text is longer than 511 bytes. */
bool buffer_printf(buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool json_append_string(buffer *out, text string);
