/* check.h: assertions for the C unit tests. The first failure ends the program with status 1. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* _Exit() rather than exit(): other threads may still be running, and a leak report would only
 * bury the message. */
static inline void check_true(bool holds, const char *file, int line, const char *claim)
{
    if (!holds) {
        (void)dprintf(1, "%s:%d: failed: %s\n", file, line, claim);
        _Exit(1);
    }
}

static inline void check_equal(long long a, long long b, const char *file, int line,
                               const char *claim)
{
    if (a != b) {
        (void)dprintf(1, "%s:%d: failed: %s (%lld != %lld)\n", file, line, claim, a, b);
        _Exit(1);
    }
}

#define CHECK(cond) check_true((cond), __FILE__, __LINE__, #cond)
#define CHECK_EQ(a, b) check_equal((long long)(a), (long long)(b), __FILE__, __LINE__, #a " == " #b)
#define RUN(test_fn) ((void)dprintf(1, "%s\n", #test_fn), test_fn())
