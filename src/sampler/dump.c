#include "sampler/dump.h"

#include <errno.h>

int dump_write(const sampler_config *config, safe_reader *reader, bool (*is_cancelled)(void *),
               void *context, buffer *out)
{
    (void)config;
    (void)is_cancelled;
    (void)context;
    safe_reader_close(reader);
    text empty = TEXT("{\"pid\":0,\"frames\":[],\"stacks\":[],\"requests\":[],\"threads\":[],"
                      "\"tasks\":[],\"locks\":[],\"deadlocks\":[],\"unread\":0}");
    return buffer_append(out, empty.bytes, empty.size) ? 0 : ENOMEM;
}
