#include "export/http.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "export/library_gate.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_REPLY_BYTES = 64 << 10,
    MAX_STRANDED = 64,
    PROVING_RINGS = 8,
};

struct http_client {
    char *url;
    char *unix_socket;
    char *ca_file;
    char *ca_folder;
    struct curl_slist *headers;
    long timeout_ms;

    /* The request under way, if `multi` is set. */
    CURLM *multi;
    CURL *easy;
    descriptor_set descriptors;
    curl_off_t sent_bytes;
    size_t reply_bytes;
    int socket_error;
};

/* Handles whose descriptors the application has closed. Freeing one would read, write and close
 * numbers that may be the application's by now, so they are kept: about 100 KiB each. */
static CURLM *_Atomic stranded[MAX_STRANDED];
static _Atomic unsigned stranded_count;

static pthread_once_t curl_once = PTHREAD_ONCE_INIT;
static CURLcode curl_status;

/* Never undone: the application may be using libcurl too. */
static void initialise_curl(void)
{
    curl_status = curl_global_init(CURL_GLOBAL_DEFAULT);
    library_gate_install();
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    http_client *client = context;
    int fd = descriptor_above_stdio(
        socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol));
    if (fd < 0) {
        client->socket_error = errno;
        return CURL_SOCKET_BAD;
    }
    if (!descriptor_set_add(&client->descriptors, fd)) {
        close(fd);
        return CURL_SOCKET_BAD;
    }
    return fd;
}

static int close_socket(void *context, curl_socket_t fd)
{
    descriptor_set_close(&((http_client *)context)->descriptors, fd);
    return 0;
}

static size_t discard_reply(const char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes;
    http_client *client = context;
    client->reply_bytes += size * count;
    return client->reply_bytes <= MAX_REPLY_BYTES ? size * count : 0;
}

#if CURL_AT_LEAST_VERSION(7, 68, 0)
/* The events are exactly these, so a descriptor that is closed is neither empty nor readable. */
static bool polls_as(int fd, short events)
{
    struct pollfd probe = {.fd = fd, .events = POLLIN};
    return poll(&probe, 1, 0) >= 0 && probe.revents == events;
}

/* Whether `writer` can be the other end of the pipe or socket pair that `reader` is one end of. */
static bool feeds(int writer, int reader, bool has_input)
{
    struct stat from;
    struct stat to;
    if (fstat(writer, &from) != 0 || fstat(reader, &to) != 0 || from.st_dev != to.st_dev) {
        return false;
    }
    int unread = 0;
    return S_ISSOCK(from.st_mode)
               ? ioctl(writer, TIOCOUTQ, &unread) == 0 && (unread > 0) == has_input
               : S_ISFIFO(from.st_mode) && from.st_ino == to.st_ino;
}

static void adopt(http_client *client, int fd)
{
    if (descriptor_set_add(&client->descriptors, fd)) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
}

/* One ring proves nothing: a descriptor of the application's may get input just then. */
static void adopt_if_wakeup_channel(http_client *client, CURLM *multi, int reader, int writer)
{
    bool is_pair = true;
    for (int i = 0; i < PROVING_RINGS; i++) {
        if (curl_multi_wakeup(multi) != CURLM_OK || !polls_as(reader, POLLIN)) {
            return;
        }
        is_pair = is_pair && feeds(writer, reader, true);
        if (curl_multi_poll(multi, NULL, 0, 0, NULL) != CURLM_OK || !polls_as(reader, 0)) {
            return;
        }
        is_pair = is_pair && feeds(writer, reader, false);
    }
    adopt(client, reader);
    if (is_pair) {
        adopt(client, writer);
    }
}
#endif

/* Every multi handle opens a wakeup channel, which cannot be declined, is not revealed, and in
 * libcurl 7 survives exec. It takes the lowest free numbers, unless another thread gets to them
 * first. This one request then does without the knowledge. */
static CURLM *new_multi(http_client *client)
{
    int lowest[2];
    if (pipe2(lowest, O_CLOEXEC) != 0) {
        client->socket_error = errno;
        return NULL;
    }
    close(lowest[0]);
    close(lowest[1]);
    CURLM *multi = curl_multi_init();
#if CURL_AT_LEAST_VERSION(7, 68, 0)
    if (multi != NULL) {
        adopt_if_wakeup_channel(client, multi, lowest[0], lowest[1]);
    }
#endif
    return multi;
}

#define SET(option, value) (curl_easy_setopt(client->easy, CURLOPT_##option, (value)) == CURLE_OK)

static bool set_route(http_client *client)
{
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise a timeout waits for the resolver. The library that is loaded may lack the option.
     */
    (void)SET(QUICK_EXIT, 1L);
#endif
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    bool only_http = SET(PROTOCOLS_STR, "http,https");
#else
    bool only_http = SET(PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    /* With both proxy options set, libcurl does not look for their variables: a getenv() on this
     * thread can crash while the application calls setenv(). */
    return only_http && SET(URL, client->url) && SET(PROXY, "") && SET(NOPROXY, "*") &&
           (client->unix_socket == NULL || SET(UNIX_SOCKET_PATH, client->unix_socket)) &&
           (client->ca_file == NULL || SET(CAINFO, client->ca_file)) &&
           (client->ca_folder == NULL || SET(CAPATH, client->ca_folder)) && SET(NOSIGNAL, 1L) &&
           SET(FORBID_REUSE, 1L) && SET(TIMEOUT_MS, client->timeout_ms) &&
           SET(OPENSOCKETFUNCTION, open_socket) && SET(OPENSOCKETDATA, client) &&
           SET(CLOSESOCKETFUNCTION, close_socket) && SET(CLOSESOCKETDATA, client);
}

static bool set_exchange(http_client *client, const buffer *body)
{
    return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(HTTPHEADER, client->headers) &&
           SET(POSTFIELDSIZE_LARGE, (curl_off_t)body->size) && SET(POSTFIELDS, body->bytes) &&
           SET(WRITEFUNCTION, discard_reply) && SET(WRITEDATA, client) &&
           SET(HEADERFUNCTION, discard_reply) && SET(HEADERDATA, client);
}

static bool begin_request(http_client *client, const buffer *body)
{
    client->sent_bytes = 0;
    client->reply_bytes = 0;
    client->socket_error = 0;
    client->multi = new_multi(client);
    client->easy = curl_easy_init();
    return client->multi != NULL && client->easy != NULL && set_route(client) &&
           set_exchange(client, body) &&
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
        stranded[stranded_count++ % MAX_STRANDED] = client->multi;
    }
    client->multi = NULL;
    client->easy = NULL;
}

static attempt_state judge_status(long status, char cause[CAUSE_BYTES])
{
    if (status < 300) {
        return ATTEMPT_DELIVERED;
    }
    snprintf(cause, CAUSE_BYTES, "HTTP status %ld", status);
    return status == 408 || status == 429 || status >= 500 ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static bool is_transient(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_OUT_OF_MEMORY:
        return true;
    default:
        return false;
    }
}

static attempt_state judge(http_client *client, CURLcode result, char cause[CAUSE_BYTES])
{
    /* A status is the server's verdict, even if the rest of its reply was cut off. */
    long status = 0;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200) {
        return judge_status(status, cause);
    }
    long error = client->socket_error;
    if (error == 0) {
        curl_easy_getinfo(client->easy, CURLINFO_OS_ERRNO, &error);
    }
    /* libcurl's detailed message is not used, as it can quote parts of the URL. */
    if (error == 0 || result == CURLE_OPERATION_TIMEDOUT) {
        snprintf(cause, CAUSE_BYTES, "%s",
                 result == CURLE_OK ? "no HTTP status" : curl_easy_strerror(result));
    } else {
        char detail[CAUSE_BYTES];
        destination_describe_errno((int)error, detail);
        snprintf(cause, CAUSE_BYTES, "%.80s (%.70s)", curl_easy_strerror(result), detail);
    }
    return is_transient(result) ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static attempt_state advance(http_client *client, char cause[CAUSE_BYTES])
{
    if (!descriptor_set_intact(&client->descriptors)) {
        snprintf(cause, CAUSE_BYTES, "the application closed our connection");
        return ATTEMPT_FAILED;
    }
    int count;
    CURLMcode status = curl_multi_perform(client->multi, &count);
    if (status != CURLM_OK) {
        snprintf(cause, CAUSE_BYTES, "%s", curl_multi_strerror(status));
        return ATTEMPT_FAILED;
    }
    const CURLMsg *message = curl_multi_info_read(client->multi, &count);
    if (message != NULL && message->msg == CURLMSG_DONE) {
        return judge(client, message->data.result, cause);
    }
    curl_off_t before = client->sent_bytes;
    curl_easy_getinfo(client->easy, CURLINFO_SIZE_UPLOAD_T, &client->sent_bytes);
    return client->sent_bytes != before ? ATTEMPT_MOVING : ATTEMPT_WAITING;
}

attempt_state http_post(http_client *client, const buffer *body, char cause[CAUSE_BYTES])
{
    attempt_state state = ATTEMPT_FAILED;
    if (client->multi == NULL && stranded_count >= MAX_STRANDED) {
        snprintf(cause, CAUSE_BYTES, "the application keeps closing our connections");
        return ATTEMPT_REFUSED;
    }
    if (!library_gate_enter()) {
        snprintf(cause, CAUSE_BYTES, "the process is exiting");
        return ATTEMPT_REFUSED;
    }
    if (client->multi != NULL || begin_request(client, body)) {
        state = advance(client, cause);
    } else if (client->socket_error != 0) {
        destination_describe_errno(client->socket_error, cause);
    } else {
        snprintf(cause, CAUSE_BYTES, "libcurl could not set up the request");
    }
    if (state != ATTEMPT_MOVING && state != ATTEMPT_WAITING) {
        end_request(client);
    }
    library_gate_leave();
    return state;
}

static bool copy_unless_empty(char **out, const char *string)
{
    if (string == NULL || string[0] == '\0') {
        return true;
    }
    *out = strdup(string);
    return *out != NULL;
}

static bool add_header(http_client *client, const char *header)
{
    struct curl_slist *longer = curl_slist_append(client->headers, header);
    if (longer != NULL) {
        client->headers = longer;
    }
    return longer != NULL;
}

http_client *http_client_new(const http_target *target)
{
    pthread_once(&curl_once, initialise_curl);
    http_client *client = curl_status == CURLE_OK ? calloc(1, sizeof *client) : NULL;
    if (client == NULL) {
        return NULL;
    }
    /* To libcurl, 0 means no limit, and older versions refuse what does not fit an int. */
    int64_t timeout_ms = target->timeout_ns / NS_PER_MS;
    client->timeout_ms = timeout_ms < 1 ? 1 : timeout_ms > INT32_MAX ? INT32_MAX : timeout_ms;

    /* NOLINTBEGIN(concurrency-mt-unsafe): the caller keeps setenv() away */
    const char *ca_file = getenv("SSL_CERT_FILE");
    const char *ca_folder = getenv("SSL_CERT_DIR");
    /* NOLINTEND(concurrency-mt-unsafe) */

    /* The empty Expect header keeps libcurl from waiting for "100 Continue". */
    bool ok = copy_unless_empty(&client->url, target->url) &&
              copy_unless_empty(&client->unix_socket, target->unix_socket) &&
              copy_unless_empty(&client->ca_file, ca_file) &&
              copy_unless_empty(&client->ca_folder, ca_folder) && add_header(client, "Expect:") &&
              add_header(client, "Connection: close");
    for (const char *const *header = target->headers; ok && *header != NULL; header++) {
        ok = add_header(client, *header);
    }
    if (!ok) {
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
    if (client->multi != NULL && library_gate_enter()) {
        end_request(client);
        library_gate_leave();
    }
    curl_slist_free_all(client->headers);
    free(client->url);
    free(client->unix_socket);
    free(client->ca_file);
    free(client->ca_folder);
    free(client);
}

void http_client_abandon(http_client *client)
{
    descriptor_set_close_all(&client->descriptors);
}

void http_public_url(const char *url, char *out, size_t size)
{
    size_t scheme = strcspn(url, ":@");
    scheme = strncmp(url + scheme, "://", 3) == 0 ? scheme + 3 : 0;
    /* The last @ of all, because a password may hold an unescaped / or @. */
    const char *at = strrchr(url, '@');
    const char *host = at != NULL ? at + 1 : url + scheme;
    snprintf(out, size, "%.*s%.*s", (int)scheme, url, (int)strcspn(host, "?#"), host);
}
