#include "export/errand.h"

#include "base/clock.h"
#include "base/descriptor.h"

#define RETURN_PATIENCE_NS NS_PER_S

static void run_on_thread(void *argument)
{
    errand *self = argument;
    if (self->kind->closes_all_it_opens) {
        descriptors_make_private();
    }
    self->kind->run(self);
    if (atomic_exchange(&self->is_let_go, true)) {
        self->kind->dispose(self);
    }
}

void errand_start(errand *self, const errand_kind *kind)
{
    self->kind = kind;
    self->started_ns = clock_monotonic_ns();
    if (own_thread_start(&self->thread, kind->name, run_on_thread, self) != 0) {
        kind->run(self);
        self->is_let_go = true;
    }
}

bool errand_is_done(errand *self)
{
    return self->is_let_go;
}

void errand_wait(errand *self)
{
    if (self != NULL &&
        !own_thread_join(&self->thread, self->started_ns + self->kind->patience_ns) &&
        self->is_let_go) {
        own_thread_join(&self->thread, clock_monotonic_ns() + RETURN_PATIENCE_NS);
    }
}

void errand_drop(errand *self)
{
    if (self == NULL) {
        return;
    }
    errand_wait(self);
    if (self->thread.started) {
        pthread_detach(self->thread.handle);
    }
    if (atomic_exchange(&self->is_let_go, true)) {
        self->kind->dispose(self);
    }
}
