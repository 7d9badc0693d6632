/* string_list.h: borrowed strings laid end to end, each with its NUL. */
#pragma once

#include "base/text.h"

typedef text string_list; /* a list of pairs alternates keys and values */

/* Takes the first string off the list. NULL if there is none. */
static inline const char *string_list_take(string_list *list)
{
    const char *first = list->size > 0 ? list->bytes : NULL;
    if (first != NULL) {
        size_t size = strlen(first) + 1;
        *list = (string_list){first + size, list->size - size};
    }
    return first;
}
