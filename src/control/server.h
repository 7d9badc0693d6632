/* server.h: the listening socket, its connections and their sessions, served one step at a time.
 *
 * Ownership: the caller owns it; all zeros is one that is not yet listening.
 * Threads:   the control thread. Sockets last only as long as that thread, and sessions outlast it.
 * Fork:      the thread calls _disconnect() as it ends. The child calls _abandon(), which is
 *            async-signal-safe.
 * Limits:    16 connections and 16 sessions, of which 4 may sample. A client has a second to send
 *            its request, or 50 ms when there is no room for another. It loses its session if it
 *            is away for 5 s, or reads nothing for that long. 64 clients are accepted in 0.1 s.
 *            Dumps take at most half of the time, and none is handed out while 64 MiB is unsent.
 */
#pragma once

#include "control/session.h"
#include "os/descriptor.h"

enum {
    MAX_CLIENTS = 16
};

typedef struct {
    known_descriptor socket;
    int64_t accepted_at_ns;
    uint8_t request[REQUEST_BYTES];
    size_t received;
    session *work; /* NULL until its request has come */
    bool has_finished_early;
} connection;

typedef struct {
    known_descriptor listener;
    int64_t listen_at_ns; /* after a failure */
    connection connections[MAX_CLIENTS];
    session sessions[MAX_CLIENTS];
    int accepted; /* in the period that ends at the next field's time */
    int64_t accepted_until_ns;
    int64_t dump_at_ns;
    int cancelled_dumps; /* in a row */
} server;

/* What a step needs from its thread. */
typedef struct {
    sampler_config own; /* the process's settings */
    const _Atomic bool *is_pausing;
    const _Atomic bool *is_wanted;
} server_context;

/* Returns when the next step is due, unless a socket is ready sooner. */
int64_t server_step(server *srv, const server_context *context);

/* True while so many clients come that the thread should not wake for each. */
bool server_is_flooded(const server *srv);

void server_disconnect(server *srv);
void server_end_sessions(server *srv); /* after _disconnect(), on any thread */
void server_abandon(server *srv);
