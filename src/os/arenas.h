/* arenas.h: keeps glibc's malloc() from using up an address space that the application has limited.
 *
 * glibc reserves an arena of 64 MiB for each thread that calls malloc() or free(). Our own code
 * avoids them, but libcurl, getaddrinfo() and pthread_create() do not.
 *
 * Ownership: nothing to own. The setting is the whole process's, and cannot be taken back.
 * Threads:   any, but not in a signal handler.
 * Fork:      the child inherits the setting.
 * Limits:    an arena that exists stays. glibc ignores the setting once it has fixed its own limit:
 *            after nine arenas, or at the first thread if MALLOC_ARENA_MAX is set.
 */
#pragma once

/* Call before one of our threads may need malloc(). If RLIMIT_AS is 2 GiB or less, threads share
 * the existing arenas from then on. Otherwise, and with other C libraries, nothing changes. */
void arenas_share_if_limited(void);
