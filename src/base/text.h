/* text.h: a borrowed run of UTF-8, which need not end in NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *bytes; /* may be NULL when size is 0 */
    size_t size;
} text;

#define TEXT(literal) ((text){(literal), sizeof(literal) - 1})

static inline text text_of(const char *string)
{
    return (text){string, strlen(string)};
}

static inline bool text_equal(text a, text b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}
