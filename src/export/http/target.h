/* target.h: a route, with what one protocol adds to it. All is borrowed. */
#pragma once

#include "export/http/reply.h"

typedef struct {
    const http_route *route;
    const char *path;           /* goes after the route's URL */
    const char *const *headers; /* as "Name: value"; ends with NULL */
    http_judge judge;
} http_target;
