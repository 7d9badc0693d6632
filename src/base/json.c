#include "base/json.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LINE_BYTES = 512
};

bool buffer_printf(buffer *out, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return size >= 0 && size < LINE_BYTES && buffer_append(out, line, (size_t)size);
}

static bool needs_escape(unsigned char byte)
{
    return byte == '"' || byte == '\\' || byte < ' ';
}

bool json_append_string(buffer *out, text string)
{
    bool ok = buffer_append(out, "\"", 1);
    for (size_t start = 0, end = 0; ok && start < string.size; start = ++end) {
        while (end < string.size && !needs_escape((unsigned char)string.bytes[end])) {
            end++;
        }
        ok = buffer_append(out, string.bytes + start, end - start);
        if (ok && end < string.size) {
            unsigned char next = (unsigned char)string.bytes[end];
            ok =
                next < ' ' ? buffer_printf(out, "\\u%04x", next) : buffer_printf(out, "\\%c", next);
        }
    }
    return ok && buffer_append(out, "\"", 1);
}
