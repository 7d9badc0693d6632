#include "export/url.h"

#include <stdio.h>
#include <stdlib.h>

url_parts url_split(const char *url)
{
    const char *mark = strstr(url, "://");
    const char *start = mark != NULL ? mark + 3 : url;
    const char *at = memrchr(start, '@', strcspn(start, "/?"));
    const char *colon = at != NULL ? memchr(start, ':', (size_t)(at - start)) : NULL;
    const char *host = at != NULL ? at + 1 : start;
    size_t size = host[0] == '[' ? strcspn(host, "]") : strcspn(host, ":/?");
    size += host[size] == ']';
    unsigned usual_port = strncmp(url, "https:", 6) == 0 ? 443 : 80;
    return (url_parts){
        .scheme = {url, (size_t)(start - url)},
        .password = colon != NULL ? (text){colon + 1, (size_t)(at - colon - 1)} : TEXT(""),
        .host = {host, size},
        .rest = {host, strcspn(host, "?#")},
        .port = host[size] == ':' ? (unsigned)strtoul(host + size + 1, NULL, 10) : usual_port,
    };
}

void url_write_public(const char *url, char *out, size_t size)
{
    url_parts parts = url_split(url);
    /* The last @ of all, because a password may hold an unescaped / or @. */
    const char *at = memrchr(parts.rest.bytes, '@', parts.rest.size);
    const char *shown = at != NULL ? at + 1 : parts.rest.bytes;
    snprintf(out, size, "%.*s%.*s", (int)parts.scheme.size, url, (int)strcspn(shown, "?#"), shown);
}
