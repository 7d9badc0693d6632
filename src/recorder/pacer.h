/* pacer.h: when the next tick is due, within a budget of CPU. It reads no clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double rate;
    double max_overhead; /* a share of one core, or 0 to hold the rate at any cost */
} pace;

typedef struct {
    int64_t ns;
    uint64_t ticks;
    int64_t cpu_ns;
} pacer_mark;

typedef struct {
    pace wanted;
    bool is_coarse;
    int64_t period_ns;
    int64_t deadline_ns;
    uint64_t random;
    uint64_t ticks;
    pacer_mark older;
    pacer_mark newer;
    double measured_rate; /* over the last one to two seconds */
    pacer_mark adjusted;
    int64_t asked_at_ns; /* when it last took our CPU */
    double tick_cost_ns;
    double saved_ns;
} pacer;

/* `is_coarse` if CPU clocks are; see clock_cpu_is_fine(). */
void pacer_start(pacer *p, pace wanted, bool is_coarse, int64_t now_ns);

/* Call after each tick. `cpu_ns` is our total CPU so far, and is used only if _needs_cpu(). */
bool pacer_needs_cpu(const pacer *p, int64_t now_ns);
void pacer_advance(pacer *p, int64_t now_ns, int64_t cpu_ns);

/* Call after a freeze. The process may run for less than an interval before the next. */
void pacer_resume(pacer *p, int64_t now_ns);
