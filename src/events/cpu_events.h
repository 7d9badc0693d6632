/* cpu_events.h: has threads sample themselves as they use CPU, for one sampler.
 *
 * Each timer's signal puts an EVENT_CPU in the queue. If the timers have to give way, this says so
 * once, and they come back when the obstacle has gone.
 *
 * Ownership: a sampler owns this, and frees its timers before _stop(). The queue is borrowed.
 * Threads:   one sampler. _start() is called on the application's thread.
 * Fork:      the child abandons it.
 * Limits:    those of cpu_timer.h.
 */
#pragma once

#include "events/event_queue.h"
#include "os/cpu_signal.h"
#include "os/cpu_timer.h"

typedef struct cpu_events cpu_events;

/* What would keep a sampler with this newly opened reader from using timers now. */
timer_obstacle cpu_events_find_obstacle(const safe_reader *model);
const char *timer_obstacle_text(timer_obstacle obstacle);
void cpu_events_report(timer_obstacle obstacle);

/* `period_ns` is the one that was asked for, and `budget` the share of a core for all sampling.
 * NULL if this kernel or sandbox allows no timers, or when out of memory. */
cpu_events *cpu_events_start(event_queue *queue, const safe_reader *model, int64_t period_ns,
                             double budget);

/* False if a handler may still be using the queue. Accepts NULL, as the next three calls do. */
bool cpu_events_stop(cpu_events *events);

/* Call at each tick, with the sampler's own reader and its present period. */
void cpu_events_update(cpu_events *events, const safe_reader *reader, int64_t now_ns,
                       int64_t period_ns);
int64_t cpu_events_handlers_ns(const cpu_events *events);
bool cpu_events_allow_timers(const cpu_events *events);

int64_t cpu_events_interval_ns(const cpu_events *events);
timer_start_result cpu_events_start_timer(cpu_events *events, timed_thread thread, int64_t now_ns,
                                          cpu_timer **out);
