/* exception_events.h: has threads sample the exceptions that they raise, for one sampler. */
#pragma once

#include "events/event_queue.h"

typedef struct exception_events exception_events;

/* `is_thorough` as in sampler_config. NULL if this interpreter cannot report them. */
exception_events *exception_events_start(event_queue *queue, bool is_thorough);

/* False if a thread may still be using the queue. Accepts NULL. */
bool exception_events_stop(exception_events *events);
void exception_events_forget(void); /* in a forked child */

void exception_events_add(exception_events *events, window *win, const event *raised);

/* Call as a window, or a checkpoint's copy of it, is closed. */
void exception_events_report(exception_events *events, window *win, window_summary *summary);
