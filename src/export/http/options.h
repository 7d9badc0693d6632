/* options.h: what every request to one destination has in common, ready for libcurl.
 *
 * Ownership: the target is copied. All zeros is safe to close.
 * Threads:   one at a time. _open() lets the resolver read the environment.
 * Fork:      the child abandons it.
 * Limits:    a host name of 255 bytes.
 */
#pragma once

#include "base/buffer.h"
#include "export/http/dns.h"
#include "export/http/target.h"

#include <curl/curl.h>

/* libcurl's options that are text. */
typedef enum {
    OPTION_URL,
    OPTION_UNIX_SOCKET,
    OPTION_PROXY,
    OPTION_CLIENT_CERTIFICATE,
    OPTION_CLIENT_KEY,
    OPTION_USER_AGENT,
    OPTION_CA_FILE,
    OPTION_CA_FOLDER,
    OPTION_PROXY_CA_FILE,
    OPTION_PROXY_CA_FOLDER,
    OPTIONS,
} text_option;

typedef struct {
    char *texts[OPTIONS];
    struct curl_slist *headers;
    buffer secrets;               /* a string_list of what no message may repeat */
    char host[LOOKUP_HOST_BYTES]; /* empty if there is no name to look up */
    int port;
} http_options;

/* False when out of memory; close it either way. */
bool http_options_open(http_options *options, const http_target *target, const char *version);
bool http_options_apply(const http_options *options, CURL *easy);
void http_options_close(http_options *options);
