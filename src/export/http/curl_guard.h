/* curl_guard.h: keeps our threads out of libcurl and its TLS library at a fork and at exit.
 *
 * A fork from C does not pause our threads, and its child would inherit the libraries' locks held.
 * At exit, OpenSSL frees its state in a handler, even if a thread is still using it.
 *
 * Ownership: one per process.
 * Threads:   any thread; no lock inside.
 * Fork:      the last four functions are for the process's fork and exit handlers.
 * Limits:    a fork or the exit waits up to a second for threads to leave. It does not wait again
 *            for a thread that is stuck.
 */
#pragma once

#include <stdbool.h>

/* Waits while a fork is in progress. False once the process is exiting: do not call libcurl. */
bool curl_guard_enter(void);
void curl_guard_leave(void);

void curl_guard_before_fork(void);
void curl_guard_in_parent(void);
void curl_guard_in_child(void);
void curl_guard_at_exit(void); /* must run before the libraries' own exit handlers */
