#include "base/log.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/self.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QUIET_NS (300 * NS_PER_S)

enum {
    LINE_BYTES = 1024,
    MAX_POSTPONED = 8,
};

static _Atomic log_level threshold = LOG_WARNING;

static _Atomic int32_t postponed_by[MAX_POSTPONED]; /* a process id, negated while in use */
static size_t postponed_sizes[MAX_POSTPONED];
static char postponed_lines[MAX_POSTPONED][LINE_BYTES];

void log_set_level(log_level level)
{
    threshold = level;
}

static bool limiter_passes(log_limiter *limiter)
{
    int64_t now_ns = clock_monotonic_ns();
    int64_t until_ns = limiter->quiet_until_ns;
    return now_ns >= until_ns &&
           atomic_compare_exchange_strong(&limiter->quiet_until_ns, &until_ns, now_ns + QUIET_NS);
}

static void postpone(const char *line, size_t size)
{
    int32_t pid = process_id();
    for (size_t i = 0; i < MAX_POSTPONED; i++) {
        int32_t holder = postponed_by[i];
        if (abs(holder) != pid && atomic_compare_exchange_strong(&postponed_by[i], &holder, -pid)) {
            memcpy(postponed_lines[i], line, size);
            postponed_sizes[i] = size;
            postponed_by[i] = pid;
            return;
        }
    }
}

bool log_has_postponed(void)
{
    for (size_t i = 0; i < MAX_POSTPONED; i++) {
        int32_t holder = postponed_by[i];
        if (holder > 0 && holder == process_id()) {
            return true;
        }
    }
    return false;
}

void log_write_postponed(void)
{
    for (size_t i = 0; i < MAX_POSTPONED; i++) {
        int32_t holder = postponed_by[i];
        if (holder > 0 && holder == process_id() &&
            atomic_compare_exchange_strong(&postponed_by[i], &holder, -holder)) {
            stderr_write_if_room(postponed_lines[i], postponed_sizes[i]);
            postponed_by[i] = 0;
        }
    }
}

void log_warn_in_handler(const char *line)
{
    if (threshold <= LOG_WARNING) {
        stderr_write_if_room(line, strlen(line));
    }
}

void log_message(log_level level, log_limiter *limiter, const char *format, ...)
{
    if (level < threshold || (limiter != NULL && !limiter_passes(limiter))) {
        return;
    }
    int saved_errno = errno;
    char line[LINE_BYTES] = LOG_PREFIX;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + strlen(LOG_PREFIX), sizeof line - strlen(LOG_PREFIX), format, arguments);
    va_end(arguments);

    size_t size = 0;
    for (; line[size] != '\0'; size++) {
        if ((unsigned char)line[size] < ' ' || line[size] == '\x7f') {
            line[size] = '?';
        }
    }
    line[size] = '\n';
    if (this_thread()->has_private_descriptors) {
        postpone(line, size + 1);
    } else {
        stderr_write_if_room(line, size + 1);
    }
    errno = saved_errno;
}
