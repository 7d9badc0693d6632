/* json.h: appends text to a buffer. Any thread may call. Both are false when out of memory. */
#pragma once

#include "base/buffer.h"

/* Also false for a result of more than 511 bytes. */
bool put(buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool put_json_string(buffer *out, text string);
