/* url.h: the parts of a URL that has already been checked. Any thread may call. */
#pragma once

#include "base/text.h"

typedef struct {
    text scheme;   /* with its "://" */
    text password; /* as it was typed */
    text host;     /* an IPv6 address has its brackets */
    text rest;     /* the host, port and path, with no query */
    unsigned port; /* the scheme's own if none is given */
} url_parts;

url_parts url_split(const char *url); /* the parts point into `url` */

/* Writes `url` without its user, password and query. */
void url_write_public(const char *url, char *out, size_t size);
