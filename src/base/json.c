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

bool json_append_string(buffer *out, text string)
{
    bool ok = buffer_printf(out, "\"");
    for (size_t i = 0; ok && i < string.size; i++) {
        unsigned char next = (unsigned char)string.bytes[i];
        if (next == '"' || next == '\\') {
            ok = buffer_printf(out, "\\%c", next);
        } else if (next < ' ') {
            ok = buffer_printf(out, "\\u%04x", next);
        } else {
            ok = buffer_append(out, &next, 1);
        }
    }
    return ok && buffer_printf(out, "\"");
}
