#include "export/http/client.h"

#include "base/private_heap.h"
#include "export/http/curl_guard.h"
#include "export/http/options.h"
#include "os/arenas.h"
#include "os/clock.h"
#include "os/error.h"
#include "os/hidden_pipe.h"
#include "os/network.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum {
    MAX_REPLY_BYTES = 64 << 10,
    MAX_LEAKED_HANDLES = 64,
    MAX_RETRY_AFTER_S = 600,
};

struct http_client {
    http_options options;
    http_classifier classify;
    int64_t timeout_ns;
    blocking_call *lookup;

    /* The attempt under way, if `deadline_ns` is not 0. */
    int64_t deadline_ns;
    struct curl_slist *addresses;
    struct curl_slist *headers;
    CURLM *multi;
    CURL *easy;
    descriptor_set descriptors;
    curl_off_t sent_bytes;
    size_t reply_bytes;
    buffer reply;
    int socket_error;
};

/* Handles whose descriptors the application has closed. Freeing one would read, write and close
 * numbers that the application may have reused, so they are leaked: about 100 KiB each. */
static CURLM *_Atomic leaked_handles[MAX_LEAKED_HANDLES];
static _Atomic unsigned leaked_count;

static pthread_once_t curl_once = PTHREAD_ONCE_INIT;
static CURLcode curl_status;

/* There is no matching cleanup, because the application may be using libcurl too. */
static void initialise_curl(void)
{
    curl_status = curl_global_init(CURL_GLOBAL_DEFAULT);
    gmtime_r(&(time_t){0}, &(struct tm){0}); /* TLS calls this, and the first call reads TZ */
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    http_client *client = context;
    int fd = socket_open(&client->descriptors, address->family, address->socktype,
                         address->protocol, &client->socket_error);
    return fd >= 0 ? fd : CURL_SOCKET_BAD;
}

static int close_socket(void *context, curl_socket_t fd)
{
    descriptor_set_close(&((http_client *)context)->descriptors, fd);
    return 0;
}

static size_t count_reply(const char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes;
    http_client *client = context;
    client->reply_bytes += size * count;
    return client->reply_bytes <= MAX_REPLY_BYTES ? size * count : 0;
}

static size_t keep_reply(const char *bytes, size_t size, size_t count, void *context)
{
    size_t taken = count_reply(bytes, size, count, context);
    return buffer_append(&((http_client *)context)->reply, bytes, taken) ? taken : 0;
}

#define SET(option, value) (curl_easy_setopt(client->easy, CURLOPT_##option, (value)) == CURLE_OK)

static bool set_route(http_client *client)
{
    /* To libcurl, 0 means no limit, and older versions refuse what does not fit an int. */
    int64_t left_ms = (client->deadline_ns - clock_monotonic_ns()) / NS_PER_MS;
    long timeout_ms = left_ms < 1 ? 1 : left_ms > INT32_MAX ? INT32_MAX : left_ms;
    return http_options_apply(&client->options, client->easy, &client->headers) &&
           SET(RESOLVE, client->addresses) && SET(NOSIGNAL, 1L) && SET(FORBID_REUSE, 1L) &&
           SET(TIMEOUT_MS, timeout_ms) && SET(OPENSOCKETFUNCTION, open_socket) &&
           SET(OPENSOCKETDATA, client) && SET(CLOSESOCKETFUNCTION, close_socket) &&
           SET(CLOSESOCKETDATA, client);
}

static bool set_exchange(http_client *client, const void *body, size_t size)
{
    return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           (body == NULL ||
            (SET(POSTFIELDSIZE_LARGE, (curl_off_t)size) && SET(POSTFIELDS, body))) &&
           SET(WRITEFUNCTION, keep_reply) && SET(WRITEDATA, client) &&
           SET(HEADERFUNCTION, count_reply) && SET(HEADERDATA, client);
}

static bool set_readable(void *multi, bool is_readable)
{
#if CURL_AT_LEAST_VERSION(7, 68, 0)
    return (is_readable ? curl_multi_wakeup(multi) : curl_multi_poll(multi, NULL, 0, 0, NULL)) ==
           CURLM_OK;
#else
    (void)multi, (void)is_readable;
    return false; /* older versions open no wakeup descriptors */
#endif
}

/* libcurl 8.23 has a second wakeup descriptor, which no call of ours can make readable. It names
 * that one at the first step of a transfer, as one on which a handle of its own listens. */
static int adopt_internal(CURL *easy, curl_socket_t fd, int what, void *context, void *unused)
{
    (void)unused;
    http_client *client = context;
    if (easy != client->easy && what == CURL_POLL_IN) {
        descriptor_set_add(&client->descriptors, fd);
    }
    return 0;
}

/* Every multi handle opens wakeup descriptors, which libcurl neither reveals nor lets us turn off.
 * Unless we find them, they leak into a forked child, and with libcurl 7 across exec too. */
static void open_multi_handle(http_client *client)
{
    int ends[2];
    errno = 0;
    client->multi = hidden_pipe_predict(ends) ? curl_multi_init() : NULL;
    client->socket_error = client->multi == NULL ? errno : 0;
    if (client->multi != NULL) {
        hidden_pipe_adopt(&client->descriptors, ends, set_readable, client->multi);
        curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, adopt_internal);
        curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    }
}

static bool begin_request(http_client *client, const char *addresses, const void *body, size_t size)
{
    client->sent_bytes = 0;
    client->reply_bytes = 0;
    if (addresses != NULL) {
        char entry[DNS_HOST_BYTES + DNS_ADDRESSES_BYTES + sizeof ":-2147483648:"];
        snprintf(entry, sizeof entry, "%s:%d:%s", client->options.host, client->options.port,
                 addresses);
        client->addresses = curl_slist_append(NULL, entry);
        if (client->addresses == NULL) {
            return false;
        }
    }
    open_multi_handle(client);
    client->easy = curl_easy_init();
    return client->multi != NULL && client->easy != NULL && set_route(client) &&
           set_exchange(client, body, size) &&
           curl_multi_add_handle(client->multi, client->easy) == CURLM_OK;
}

static void end_request(http_client *client)
{
    if (descriptor_set_intact(&client->descriptors)) {
        curl_multi_remove_handle(client->multi, client->easy);
        curl_easy_cleanup(client->easy);
        curl_multi_cleanup(client->multi);
        descriptor_set_forget_all(&client->descriptors);
    } else {
        descriptor_set_close_all(&client->descriptors);
        leaked_handles[leaked_count++ % MAX_LEAKED_HANDLES] = client->multi;
    }
    curl_slist_free_all(client->addresses);
    curl_slist_free_all(client->headers);
    buffer_free(&client->reply);
    client->addresses = NULL;
    client->headers = NULL;
    client->multi = NULL;
    client->easy = NULL;
}

static attempt_state classify_reply(http_client *client, long status, attempt_details *details)
{
    char explanation[CAUSE_BYTES] = "";
    http_reply reply = {status, buffer_text(&client->reply)};
    attempt_state state = client->classify(&reply, explanation);
    if (state != ATTEMPT_DELIVERED || explanation[0] != '\0') {
        http_describe_reply(status, explanation, buffer_text(&client->options.secrets),
                            details->cause);
    }
#if CURL_AT_LEAST_VERSION(7, 66, 0)
    curl_off_t seconds = 0;
    curl_easy_getinfo(client->easy, CURLINFO_RETRY_AFTER, &seconds);
    if (state == ATTEMPT_FAILED && seconds > 0) {
        details->retry_after_ns =
            (seconds < MAX_RETRY_AFTER_S ? seconds : MAX_RETRY_AFTER_S) * NS_PER_S;
    }
#endif
    return state;
}

static bool is_transient(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_OUT_OF_MEMORY:
#if CURL_AT_LEAST_VERSION(7, 73, 0)
    case CURLE_PROXY: /* a SOCKS proxy could not connect */
#endif
        return true;
    default:
        return false;
    }
}

/* With TLS 1.3 our side of the handshake is over before the server has judged our certificate. */
static bool was_cut_off_after_handshake(const http_client *client, CURLcode result)
{
    double handshake_s = 0;
    curl_easy_getinfo(client->easy, CURLINFO_APPCONNECT_TIME, &handshake_s);
    return handshake_s > 0 && client->reply_bytes == 0 &&
           (result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR ||
            result == CURLE_GOT_NOTHING);
}

static attempt_state classify_result(http_client *client, CURLcode result, attempt_details *details)
{
    /* A status decides the outcome, even if the rest of the reply was cut off. */
    long status = 0;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200) {
        return classify_reply(client, status, details);
    }
    curl_easy_getinfo(client->easy, CURLINFO_HTTP_CONNECTCODE, &status);
    if (status >= 300) {
        snprintf(details->cause, CAUSE_BYTES, "HTTP status %ld from the proxy", status);
        return http_classify_by_status(&(http_reply){.status = status}, (char[CAUSE_BYTES]){0});
    }
    long error = client->socket_error;
    if (error == 0) {
        curl_easy_getinfo(client->easy, CURLINFO_OS_ERRNO, &error);
    }
    /* libcurl's detailed message is not used, as it can quote parts of the URL. */
    const char *summary = result == CURLE_OK ? "no HTTP status" : curl_easy_strerror(result);
    if (result == CURLE_SSL_CONNECT_ERROR) {
        summary =
            "the TLS handshake failed; the port may speak plain HTTP, or want a client certificate";
    } else if (was_cut_off_after_handshake(client, result)) {
        summary = "the server hung up after the TLS handshake; it may want a client certificate";
    }
    if (error == 0 || result == CURLE_OPERATION_TIMEDOUT || !is_transient(result)) {
        snprintf(details->cause, CAUSE_BYTES, "%s", summary);
    } else {
        char detail[CAUSE_BYTES];
        describe_errno((int)error, detail, sizeof detail);
        snprintf(details->cause, CAUSE_BYTES, "%.160s (%.160s)", summary, detail);
    }
    return is_transient(result) ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static attempt_state advance(http_client *client, attempt_details *details)
{
    if (!descriptor_set_intact(&client->descriptors)) {
        snprintf(details->cause, CAUSE_BYTES, "the application closed our connection");
        return ATTEMPT_FAILED;
    }
    int count;
    CURLMcode status = curl_multi_perform(client->multi, &count);
    if (status != CURLM_OK) {
        snprintf(details->cause, CAUSE_BYTES, "%s", curl_multi_strerror(status));
        return ATTEMPT_FAILED;
    }
    const CURLMsg *message = curl_multi_info_read(client->multi, &count);
    if (message != NULL && message->msg == CURLMSG_DONE) {
        return classify_result(client, message->data.result, details);
    }
    curl_off_t before = client->sent_bytes;
    curl_easy_getinfo(client->easy, CURLINFO_SIZE_UPLOAD_T, &client->sent_bytes);
    return client->sent_bytes != before ? ATTEMPT_PROGRESSING : ATTEMPT_WAITING;
}

/* `addresses` is NULL if the route has no name to resolve, or if the request has already begun. */
static attempt_state transfer(http_client *client, const char *addresses, const void *body,
                              size_t size, attempt_details *details)
{
    attempt_state state = ATTEMPT_FAILED;
    if (client->multi == NULL && leaked_count >= MAX_LEAKED_HANDLES) {
        snprintf(details->cause, CAUSE_BYTES, "the application keeps closing our connections");
        return ATTEMPT_REFUSED;
    }
    if (!curl_guard_enter()) {
        snprintf(details->cause, CAUSE_BYTES, "the process is exiting");
        return ATTEMPT_REFUSED;
    }
    if (client->multi != NULL || begin_request(client, addresses, body, size)) {
        state = advance(client, details);
    } else if (client->socket_error != 0) {
        describe_errno(client->socket_error, details->cause, sizeof details->cause);
    } else {
        snprintf(details->cause, CAUSE_BYTES, "libcurl could not set up the request");
    }
    if (attempt_is_over(state)) {
        end_request(client);
    }
    curl_guard_leave();
    return state;
}

static attempt_state resolve_and_transfer(http_client *client, const void *body, size_t size,
                                          attempt_details *details)
{
    char found[DNS_ADDRESSES_BYTES];
    const char *host = client->options.host;
    dns_state state =
        dns_poll(&client->lookup, host, client->deadline_ns - client->timeout_ns, found);
    if (state == DNS_FOUND) {
        return transfer(client, found, body, size, details);
    }
    if (state == DNS_PENDING && clock_monotonic_ns() < client->deadline_ns) {
        return ATTEMPT_WAITING;
    }
    snprintf(details->cause, CAUSE_BYTES, "cannot resolve %s (%.100s)", host,
             state == DNS_FAILED ? found : "timed out");
    return ATTEMPT_FAILED;
}

attempt_state http_post(http_client *client, const void *body, size_t size,
                        attempt_details *details)
{
    arenas_share_if_limited(); /* at every step, as a fork replaces the thread in mid-attempt */
    if (client->deadline_ns == 0) {
        client->deadline_ns = clock_monotonic_ns() + client->timeout_ns;
    }
    attempt_state state = client->options.host[0] == '\0' || client->multi != NULL
                              ? transfer(client, NULL, body, size, details)
                              : resolve_and_transfer(client, body, size, details);
    if (attempt_is_over(state)) {
        client->deadline_ns = 0;
    }
    return state;
}

http_client *http_client_new(const http_target *target, const char *version, int64_t timeout_ns)
{
    pthread_once(&curl_once, initialise_curl);
    http_client *client = curl_status == CURLE_OK ? private_calloc(1, sizeof *client) : NULL;
    if (client == NULL) {
        return NULL;
    }
    client->classify = target->classify;
    client->timeout_ns = target->route->timeout_ns != 0 ? target->route->timeout_ns : timeout_ns;
    if (!http_options_open(&client->options, target, version)) {
        http_client_free(client);
        return NULL;
    }
    return client;
}

void http_client_free(http_client *client)
{
    if (client == NULL) {
        return;
    }
    if (client->multi != NULL && curl_guard_enter()) {
        end_request(client);
        curl_guard_leave();
    }
    blocking_call_drop(client->lookup);
    http_options_close(&client->options);
    private_free(client);
}

void http_client_join_threads(http_client *client)
{
    blocking_call_wait(client->lookup);
}

void http_client_abandon(http_client *client)
{
    descriptor_set_close_all(&client->descriptors);
}
