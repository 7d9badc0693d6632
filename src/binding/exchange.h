/* exchange.h: one HTTP request as a framework serves it: its method, and how far routing has got.
 *
 * A request may pass through several applications, each mounted in the one before. The first begins
 * the exchange. The others find it from the request in their context, and add to its name.
 *
 * Ownership: the coroutine or the response body that request_hook.c returns owns it, and must end
 *            it. It refers to no application object.
 * Threads:   needs the GIL. Routing goes on in one place at a time, though on any thread.
 * Fork:      still true in the child, where its request is no longer open.
 * Limits:    a name is cut to ENDPOINT_BYTES. Nothing here raises, or disturbs a pending exception.
 */
#pragma once

#include "binding/binding.h"

#include "context/ended_requests.h"
#include "interp/lookups.h"

typedef enum {
    PROTOCOL_ASGI,
    PROTOCOL_WSGI,
    PROTOCOL_OTHER,
} http_protocol;

typedef struct {
    PyObject_HEAD
    PyObject *request;
    PyObject *outer; /* the request that it displaced from its context, or NULL */
    text method;
    unsigned protocols;  /* a bit for that of each application so far */
    uint32_t generation; /* of the hooks that began it */
    uintptr_t environ;   /* WSGI's, and its input stream, which a copy of it shares */
    uintptr_t input;
    _Atomic bool is_with_server; /* a WSGI server has the body, and is not calling it just now */
    _Atomic bool is_routed;      /* for good: a later route belongs to a call that a view makes */
    _Atomic bool is_named;
    _Atomic bool is_answered;
    _Atomic bool has_ended;
    _Atomic size_t prefix_size;
    char prefix[ENDPOINT_BYTES]; /* the templates of the mounts that it has passed */
} Exchange;

bool exchanges_prepare(void); /* false with an exception */

/* Each gives NULL or a new reference. _begin() puts the request in this context; its `method` may
 * be any object, or NULL. */
Exchange *exchange_begin(http_protocol protocol, PyObject *method);
Exchange *exchange_current(void);

/* A mount names the request too, until a router beneath it begins to look for a route. */
void exchange_enter_mount(Exchange *exchange, PyObject *template);
void exchange_enter_router(Exchange *exchange);
void exchange_enter_route(Exchange *exchange, PyObject *template);

void exchange_answer(Exchange *exchange); /* the response is out */

/* May be repeated. The request stays in its context, where it labels nothing from then on: taking
 * it out would cost as much as putting it in. _leave() brings back one that it has displaced. */
void exchange_end(Exchange *exchange);
void exchange_leave(Exchange *exchange);

/* Puts a request, or None for NULL, in this context. */
void request_variable_set(PyObject *request);

/* Takes over the coroutine, and returns that itself if it cannot wrap it. One with no method is no
 * request, and only hides the one that its context has inherited. */
PyObject *request_coroutine_new(PyObject *coroutine, http_protocol protocol, PyObject *method);

/* Takes over all but `environ`. Where that or the body is NULL, or the body has to stay itself, it
 * ends the exchange and returns the body. */
PyObject *response_body_new(PyObject *body, PyObject *environ, Exchange *exchange);

#define EXCHANGE_WORDS(X)                                                                          \
    X(app, "app")                                                                                  \
    X(close, "close")                                                                              \
    X(environ_name, "environ")                                                                     \
    X(file_wrapper, "wsgi.file_wrapper")                                                           \
    X(gr_context, "gr_context")                                                                    \
    X(input, "wsgi.input")                                                                         \
    X(length, "__len__")                                                                           \
    X(method, "method")                                                                            \
    X(path_info, "PATH_INFO")                                                                      \
    X(read, "read")                                                                                \
    X(request_method, "REQUEST_METHOD")                                                            \
    X(scope, "scope")                                                                              \
    X(throw, "throw")                                                                              \
    X(type, "type")

/* Interned, so that no request has to make them. */
typedef struct {
#define X(name, value) PyObject *name;
    EXCHANGE_WORDS(X)
#undef X
} exchange_words;

extern exchange_words words;
