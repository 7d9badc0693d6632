#include "base/log.h"

#include "base/clock.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "ddprof-native: "
#define QUIET_NS (300 * NS_PER_S)

enum {
    LINE_BYTES = 1024
};

static _Atomic log_level threshold = LOG_WARNING;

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

/* A pipe that nobody reads would block the caller, and one that nobody holds would raise SIGPIPE.
 */
static void write_if_room(const char *line, size_t size)
{
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&out, 1, 0) == 1 && out.revents == POLLOUT) {
        while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR) {
        }
    }
}

void log_message(log_level level, log_limiter *limiter, const char *format, ...)
{
    if (level < threshold || (limiter != NULL && !limiter_passes(limiter))) {
        return;
    }
    int saved_errno = errno;
    char line[LINE_BYTES] = PREFIX;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + strlen(PREFIX), sizeof line - strlen(PREFIX), format, arguments);
    va_end(arguments);

    size_t size = 0;
    for (; line[size] != '\0'; size++) {
        if ((unsigned char)line[size] < ' ' || line[size] == '\x7f') {
            line[size] = '?';
        }
    }
    line[size] = '\n';
    write_if_room(line, size + 1);
    errno = saved_errno;
}
