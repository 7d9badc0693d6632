#include "base/blocking_call.h"

#include "os/clock.h"
#include "os/descriptor.h"

#define THREAD_EXIT_WAIT_NS NS_PER_S

static void run_on_thread(void *argument)
{
    blocking_call *self = argument;
    if (self->kind->has_private_descriptors) {
        descriptors_make_private();
    }
    self->kind->run(self);
    if (atomic_exchange(&self->is_released, true)) {
        self->kind->dispose(self);
    }
}

blocking_call *blocking_call_init(blocking_call *self, const blocking_call_kind *kind)
{
    *self = (blocking_call){.kind = kind, .is_released = true};
    return self;
}

void blocking_call_start(blocking_call *self)
{
    self->is_released = false;
    self->interrupted_ns = 0;
    self->started_ns = clock_monotonic_ns();
    if (profiler_thread_start(&self->thread, self->kind->name, run_on_thread, self) != 0) {
        self->kind->run(self);
        self->is_released = true;
    }
}

bool blocking_call_is_done(blocking_call *self)
{
    return self->is_released;
}

bool blocking_call_is_interrupted(const blocking_call *self)
{
    return self->interrupted_ns != 0;
}

void blocking_call_wait(blocking_call *self)
{
    if (self == NULL) {
        return;
    }
    if (self->kind->is_interruptible && self->interrupted_ns == 0) {
        self->interrupted_ns = clock_monotonic_ns();
    }
    int64_t since_ns = self->kind->is_interruptible ? self->interrupted_ns : self->started_ns;
    if (!profiler_thread_join(&self->thread, since_ns + self->kind->max_wait_ns) &&
        self->is_released) {
        profiler_thread_join(&self->thread, clock_monotonic_ns() + THREAD_EXIT_WAIT_NS);
    }
}

void blocking_call_drop(blocking_call *self)
{
    if (self == NULL) {
        return;
    }
    blocking_call_wait(self);
    if (self->thread.started) {
        pthread_detach(self->thread.handle);
    }
    if (atomic_exchange(&self->is_released, true)) {
        self->kind->dispose(self);
    }
}
