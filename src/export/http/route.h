/* route.h: how to reach one HTTP server, and what to send there. Every pointer is borrowed. */
#pragma once

#include "export/http/reply.h"

/* The certificate authorities to trust. If both are NULL, libcurl's default applies. */
typedef struct {
    const char *file;
    const char *folder;
} authorities;

/* A NULL `url` turns the destination off. Otherwise only `shown` is also required. */
typedef struct {
    const char *url;
    const char *shown; /* the address as messages show it */
    const char *host;  /* the name to resolve, which may be the proxy's; NULL for an IP address */
    int port;
    const char *unix_socket;
    const char *proxy;
    authorities trusted;
    authorities trusted_for_proxy;
    const char *client_certificate;
    const char *client_key;
    string_list headers; /* "Name: value" */
    string_list secrets; /* hidden wherever a message quotes a reply */
    int64_t timeout_ns;  /* for one request; 0 means the exporter's timeout */
} http_route;

/* A route, and what one protocol adds to it. */
typedef struct {
    const http_route *route;
    const char *path;           /* is appended to the route's URL */
    const char *const *headers; /* as "Name: value"; ends with NULL */
    http_classifier classify;
} http_target;
