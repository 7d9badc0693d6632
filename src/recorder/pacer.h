/* pacer.h: when the next tick is due, and how often ticks have really come. It reads no clock. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t ns;
    uint64_t ticks;
} pacer_mark;

typedef struct {
    int64_t period_ns;
    int64_t deadline_ns;
    uint64_t random;
    uint64_t ticks;
    pacer_mark older;
    pacer_mark newer;
    double measured_rate; /* over the last one to two seconds */
} pacer;

void pacer_start(pacer *p, double rate, int64_t now_ns);

/* After each tick. */
void pacer_advance(pacer *p, int64_t now_ns);
