#include "events/exception_events.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
exception_events *exception_events_start(event_queue *queue, bool is_thorough)
{
    return NULL;
}
bool exception_events_stop(exception_events *events)
{
    return true;
}
void exception_events_forget(void)
{
}
void exception_events_add(exception_events *events, window *win, const event *raised)
{
}
void exception_events_report(exception_events *events, window *win, window_summary *summary)
{
}
