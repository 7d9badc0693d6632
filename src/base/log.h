/* log.h: rate-limited messages on stderr.
 *
 * Ownership: the caller owns each limiter; all zeros is a valid initial state.
 * Threads:   any thread may log; there is no lock and no stdio stream.
 * Fork:      a child does not write a message that its parent postponed.
 * Limits:    a limiter passes one message in five minutes. A message is cut at 1 KiB, and
 *            is dropped if stderr has no room for it, or is close-on-exec.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define LOG_PREFIX "ddprof-native: "

typedef enum {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
    LOG_OFF,
} log_level;

typedef struct {
    _Atomic int64_t quiet_until_ns;
} log_limiter;

void log_set_level(log_level level); /* LOG_WARNING until set */

/* A thread with private descriptors has no stderr. Up to eight messages are kept for this call. */
void log_write_postponed(void);
bool log_has_postponed(void);

/* Async-signal-safe. `line` has LOG_PREFIX and its line break. */
void log_warn_in_handler(const char *line);

/* Writes "ddprof-native: MESSAGE\n", with control characters replaced. `limiter` may be NULL. */
void log_message(log_level level, log_limiter *limiter, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
