/* curl_guard.h: keeps our threads out of libcurl and its TLS library at a fork and at exit.
 *
 * A fork from C does not pause our threads, and its child would inherit the libraries' locks held.
 * At exit, OpenSSL frees its state in a handler, under any thread that is still using it.
 *
 * Ownership: one per process.
 * Threads:   any thread; no lock inside.
 * Fork:      the last four functions are for the process's fork and exit handlers.
 * Limits:    a fork or the exit waits a second for a thread to come out, and only once for one
 *            that never does.
 */
#pragma once

#include <stdbool.h>

/* Waits out a fork. False once the process is exiting: the libraries must then be left alone. */
bool curl_guard_enter(void);
void curl_guard_leave(void);

void curl_guard_before_fork(void);
void curl_guard_in_parent(void);
void curl_guard_in_child(void);
void curl_guard_at_exit(void); /* must run before the libraries' own exit handlers */
