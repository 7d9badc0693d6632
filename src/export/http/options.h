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
#include "export/http/route.h"

#include <curl/curl.h>

#define OPTIONAL_STRINGS 8

typedef struct {
    char *url; /* with the target's path */
    char user_agent[128];
    http_route route; /* only the strings that point to `copies` are used */
    char *copies[OPTIONAL_STRINGS];
    buffer headers; /* a string_list: to free libcurl's kind of list would take an arena */
    buffer secrets; /* a string_list, copied from the route */
    char host[DNS_HOST_BYTES]; /* empty if there is no name to resolve */
    int port;
} http_options;

/* False when out of memory; close it either way. */
bool http_options_open(http_options *options, const http_target *target, const char *version);
void http_options_close(http_options *options);

/* *headers starts as NULL. Free it after `easy`, whatever the result. */
bool http_options_apply(const http_options *options, CURL *easy, struct curl_slist **headers);
