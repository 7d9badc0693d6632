#include "control/server.h"

#include "base/unique_bits.h"
#include "os/clock.h"
#include "os/local_socket.h"
#include "os/sandbox.h"
#include "os/self.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_SAMPLING = 4,
    ACCEPTS_PER_PERIOD = 64,
    MAX_UNSENT_BYTES = 64 << 20,
    DUMPS_THAT_GIVE_WAY = 2,
};

#define ACCEPT_PERIOD_NS (100 * NS_PER_MS)
#define SILENCE_NS NS_PER_S
#define CROWDED_SILENCE_NS (50 * NS_PER_MS)
#define ABSENCE_NS (5 * NS_PER_S)
#define RETRY_NS NS_PER_S
#define LEAST_DUMP_GAP_NS (20 * NS_PER_MS)
#define LONGEST_INSISTENCE_NS (800 * NS_PER_MS) /* less than a fork waits for a thread */

static int64_t sooner(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

/* The plain name may be taken by a process with our id in another PID namespace, or by a stranger.
 * A client then finds the other one in /proc/net/unix. */
static int listen_under_own_name(server *srv)
{
    char name[64];
    (void)snprintf(name, sizeof name, SOCKET_PREFIX "%d", process_id());
    int error = local_socket_listen(name, &srv->listener);
    if (error == EADDRINUSE) {
        (void)snprintf(name, sizeof name, SOCKET_PREFIX "%d/%016" PRIx64, process_id(),
                       unique_bits());
        error = local_socket_listen(name, &srv->listener);
    }
    return error;
}

static int64_t keep_listening(server *srv, int64_t now_ns)
{
    if (srv->listener.in_use && !descriptor_is_ours(&srv->listener)) {
        descriptor_close(&srv->listener);
    }
    if (!srv->listener.in_use && now_ns >= srv->listen_at_ns) {
        int error = listen_under_own_name(srv);
        srv->listen_at_ns = error == 0 ? 0 : error_may_pass(error) ? now_ns + RETRY_NS : INT64_MAX;
    }
    return srv->listener.in_use ? INT64_MAX : srv->listen_at_ns;
}

/* Its session is kept, for the client to come back to. */
static void disconnect(connection *c)
{
    descriptor_close(&c->socket);
    *c = (connection){0};
}

/* EBADF is the application's doing, and not the client's. */
static void drop(connection *c, int error)
{
    session *work = c->work;
    disconnect(c);
    if (work != NULL && error != EBADF) {
        session_end(work);
    }
}

static int send_status(const connection *c, answer_status status)
{
    return local_socket_send(&c->socket, &(uint8_t){(uint8_t)status}, 1, &(size_t){0});
}

static connection *connection_of(server *srv, const session *s)
{
    for (connection *c = srv->connections; c < srv->connections + MAX_CLIENTS; c++) {
        if (c->work == s) {
            return c;
        }
    }
    return NULL;
}

static answer_status find_session(server *srv, const control_request *request,
                                  const sampler_config *own, session **out)
{
    session *unused = NULL;
    int sampling = 0;
    for (session *s = srv->sessions; s < srv->sessions + MAX_CLIENTS; s++) {
        if (s->kind == request->kind && s->token == request->token) {
            *out = s;
            return connection_of(srv, s) == NULL ? ANSWER_OK : ANSWER_BUSY;
        }
        unused = s->kind == REQUEST_NONE ? s : unused;
        sampling += s->kind == REQUEST_RECORD || s->kind == REQUEST_WATCH;
    }
    if (request->resumes) {
        return ANSWER_EXPIRED;
    }
    if (unused == NULL || (request->kind != REQUEST_DUMP && sampling >= MAX_SAMPLING)) {
        return ANSWER_BUSY;
    }
    session_begin(unused, request, own);
    *out = unused;
    return ANSWER_OK;
}

/* Returns 0, or why the connection should end. */
static int take_request(server *srv, connection *c, const sampler_config *own)
{
    control_request request = {0};
    answer_status status = request_parse(c->request, &request);
    int error = 0;
    c->received = 0;
    if (c->work == NULL) {
        session *work = NULL;
        if (status == ANSWER_OK && request.kind != REQUEST_HELLO) {
            status = find_session(srv, &request, own, &work);
        }
        c->work = status == ANSWER_OK ? work : NULL;
        error = send_status(c, status);
    } else if (!request.finishes || c->has_finished_early) {
        return EPROTO;
    }
    if (c->work == NULL) {
        return EPIPE;
    }
    if (request.finishes) {
        c->has_finished_early = true;
        session_finish_early(c->work);
    }
    return error;
}

static void read_requests(server *srv, connection *c, const sampler_config *own)
{
    int error = 0;
    while (error == 0) {
        error = local_socket_receive(&c->socket, c->request, REQUEST_BYTES, &c->received);
        if (error == 0 && c->received == REQUEST_BYTES) {
            error = take_request(srv, c, own);
        }
    }
    if (error != EAGAIN) {
        drop(c, error);
    }
}

/* A free place, or else that of the client which has been silent for longest. May be NULL. */
static connection *next_place(server *srv)
{
    connection *silent = NULL;
    for (connection *c = srv->connections; c < srv->connections + MAX_CLIENTS; c++) {
        if (!c->socket.in_use) {
            return c;
        }
        if (c->work == NULL && (silent == NULL || c->accepted_at_ns < silent->accepted_at_ns)) {
            silent = c;
        }
    }
    return silent;
}

bool server_is_flooded(const server *srv)
{
    return srv->accepted >= ACCEPTS_PER_PERIOD;
}

static int64_t accept_clients(server *srv, const sampler_config *own, int64_t now_ns)
{
    if (now_ns >= srv->accepted_until_ns) {
        srv->accepted = 0;
        srv->accepted_until_ns = now_ns + ACCEPT_PERIOD_NS;
    }
    for (; srv->listener.in_use && !server_is_flooded(srv); srv->accepted++) {
        connection *c = next_place(srv);
        if (c == NULL || (c->socket.in_use && now_ns < c->accepted_at_ns + CROWDED_SILENCE_NS)) {
            return now_ns + (CROWDED_SILENCE_NS / 4);
        }
        disconnect(c);
        int error = local_socket_accept(&srv->listener, &c->socket);
        if (error != 0) {
            return error == EAGAIN ? INT64_MAX : now_ns + RETRY_NS;
        }
        c->accepted_at_ns = now_ns;
        if (local_socket_is_trusted(&c->socket)) {
            read_requests(srv, c, own);
        } else {
            send_status(c, ANSWER_REFUSED);
            disconnect(c);
        }
    }
    return server_is_flooded(srv) ? srv->accepted_until_ns : INT64_MAX;
}

static int64_t drop_silent_clients(server *srv, int64_t now_ns)
{
    int64_t due_ns = INT64_MAX;
    for (connection *c = srv->connections; c < srv->connections + MAX_CLIENTS; c++) {
        if (c->socket.in_use && c->work == NULL && now_ns >= c->accepted_at_ns + SILENCE_NS) {
            disconnect(c);
        } else if (c->socket.in_use && c->work == NULL) {
            due_ns = sooner(due_ns, c->accepted_at_ns + SILENCE_NS);
        }
    }
    return due_ns;
}

typedef struct {
    const server_context *context;
    int64_t insists_until_ns;
} dump_attempt;

/* A dump gives way to a fork. But a process may fork more often than a dump can be made, so in the
 * end one fork waits for it. */
static bool is_dump_cancelled(void *argument)
{
    const dump_attempt *attempt = argument;
    return !*attempt->context->is_wanted ||
           (*attempt->context->is_pausing && clock_monotonic_ns() >= attempt->insists_until_ns);
}

static bool awaits_dump(const session *s)
{
    return s->kind == REQUEST_DUMP && !s->has_last_message;
}

/* One dump serves all who are waiting. */
static int64_t make_dump(server *srv, const server_context *context)
{
    size_t unsent = 0;
    bool is_awaited = false;
    for (session *s = srv->sessions; s < srv->sessions + MAX_CLIENTS; s++) {
        unsent += s->message.size;
        is_awaited |= awaits_dump(s);
    }
    int64_t start_ns = clock_monotonic_ns();
    if (!is_awaited || start_ns < srv->dump_at_ns || unsent >= MAX_UNSENT_BYTES) {
        return is_awaited ? start_ns + LEAST_DUMP_GAP_NS : INT64_MAX;
    }
    bool insists = srv->cancelled_dumps == DUMPS_THAT_GIVE_WAY;
    dump_attempt attempt = {context, insists ? start_ns + LONGEST_INSISTENCE_NS : 0};
    buffer document = {0};
    int64_t cpu_before_ns = clock_own_cpu_ns();
    int error = is_dump_cancelled(&attempt)
                    ? ECANCELED
                    : session_make_dump(&context->own, is_dump_cancelled, &attempt, &document);
    bool tries_again = error == ECANCELED && !insists;
    srv->cancelled_dumps = tries_again ? srv->cancelled_dumps + 1 : 0;
    srv->dump_at_ns =
        clock_monotonic_ns() + LEAST_DUMP_GAP_NS + (clock_own_cpu_ns() - cpu_before_ns);
    for (session *s = srv->sessions; !tries_again && s < srv->sessions + MAX_CLIENTS; s++) {
        if (awaits_dump(s) && unsent < MAX_UNSENT_BYTES) {
            session_conclude(s, buffer_text(&document), error);
            unsent += s->message.size;
        }
    }
    buffer_free(&document);
    return srv->dump_at_ns;
}

static int send_message(connection *c, int64_t now_ns)
{
    session *s = c->work;
    while (s->sent < s->message.size) {
        int error = local_socket_send(&c->socket, s->message.bytes, s->message.size, &s->sent);
        if (error != 0) {
            return error;
        }
        s->served_at_ns = now_ns;
    }
    buffer_free(&s->message);
    s->sent = 0;
    s->served_at_ns = now_ns;
    return s->has_last_message ? EPIPE : 0;
}

static int64_t serve(server *srv, session *s)
{
    connection *c = connection_of(srv, s);
    int64_t due_ns = session_advance(s);
    int64_t now_ns = clock_monotonic_ns();
    bool had_message = s->message.size > 0;
    int error = c != NULL ? send_message(c, now_ns) : EAGAIN;
    int64_t ends_at_ns = sooner(s->served_at_ns + ABSENCE_NS, s->expires_at_ns);
    error = now_ns >= ends_at_ns ? ETIMEDOUT : error;
    if (error == 0 || error == EAGAIN) {
        return error == 0 && had_message ? now_ns : sooner(due_ns, ends_at_ns);
    }
    if (c != NULL) {
        drop(c, error);
    } else {
        session_end(s);
    }
    return now_ns;
}

int64_t server_step(server *srv, const server_context *context)
{
    int64_t now_ns = clock_monotonic_ns();
    int64_t due_ns = keep_listening(srv, now_ns);
    for (connection *c = srv->connections; c < srv->connections + MAX_CLIENTS; c++) {
        if (c->socket.in_use) {
            read_requests(srv, c, &context->own);
        }
    }
    due_ns = sooner(due_ns, accept_clients(srv, &context->own, now_ns));
    due_ns = sooner(due_ns, drop_silent_clients(srv, now_ns));
    due_ns = sooner(due_ns, make_dump(srv, context));
    for (session *s = srv->sessions; s < srv->sessions + MAX_CLIENTS; s++) {
        if (s->kind != REQUEST_NONE) {
            due_ns = sooner(due_ns, serve(srv, s));
        }
    }
    return due_ns;
}

void server_disconnect(server *srv)
{
    descriptor_close(&srv->listener);
    srv->listen_at_ns = 0;
    for (connection *c = srv->connections; c < srv->connections + MAX_CLIENTS; c++) {
        disconnect(c);
    }
}

void server_end_sessions(server *srv)
{
    for (session *s = srv->sessions; s < srv->sessions + MAX_CLIENTS; s++) {
        session_end(s);
    }
}

void server_abandon(server *srv)
{
    server_disconnect(srv);
    memset(srv, 0, sizeof *srv);
}
