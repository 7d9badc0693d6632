#include "export/encode/json.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LINE_BYTES = 512
};

bool put(buffer *out, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return size >= 0 && size < LINE_BYTES && buffer_append(out, line, (size_t)size);
}

bool put_json_string(buffer *out, text string)
{
    bool ok = put(out, "\"");
    for (size_t i = 0; ok && i < string.size; i++) {
        unsigned char next = (unsigned char)string.bytes[i];
        if (next == '"' || next == '\\') {
            ok = put(out, "\\%c", next);
        } else if (next < ' ') {
            ok = put(out, "\\u%04x", next);
        } else {
            ok = buffer_append(out, &next, 1);
        }
    }
    return ok && put(out, "\"");
}
