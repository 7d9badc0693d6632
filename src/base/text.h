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

static inline bool text_starts_with(text string, text prefix)
{
    return string.size >= prefix.size && text_equal((text){string.bytes, prefix.size}, prefix);
}

/* Returns the text before the first `end`, and advances `rest` past that character. */
static inline text text_take_until(text *rest, char end)
{
    const char *found = rest->size > 0 ? memchr(rest->bytes, end, rest->size) : NULL;
    text taken = {rest->bytes, found != NULL ? (size_t)(found - rest->bytes) : rest->size};
    *rest = found != NULL ? (text){found + 1, rest->size - taken.size - 1} : TEXT("");
    return taken;
}

/* Strings laid end to end, each with its NUL. A list of pairs alternates keys and values. */
typedef text string_list;

static inline const char *string_list_take(string_list *list)
{
    return text_take_until(list, '\0').bytes;
}

/* Takes the first pair off the list. False if there is none. */
static inline bool string_list_take_pair(string_list *list, text *key, text *value)
{
    *key = text_take_until(list, '\0');
    *value = text_take_until(list, '\0');
    return key->size > 0;
}
