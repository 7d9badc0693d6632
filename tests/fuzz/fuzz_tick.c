/* The whole sampler, from the list of threads to a closed window. */
#include "world.h"

#include "address_space.h"
#include "os/clock.h"
#include "sampler/sampler.h"

const size_t least_found = 28; /* two ticks of five threads and nine leaves */

size_t read_world(void)
{
    safe_reader reader;
    check(safe_reader_open(&reader));
    space_set_undamaged(true);
    sampler *s = sampler_new(&(sampler_config){.capture = {.max_frames = 16, .task_markers = true}},
                             &reader);
    check(s != NULL);
    space_set_undamaged(false);
    world.request->start_ns = clock_monotonic_ns() - NS_PER_S; /* so it is slow */
    begun_requests_add(world.request);
    check(sampler_tick(s, NS_PER_MS));
    window *win = sampler_close_window(s, 0, true);
    size_t samples = sampler_count(s).samples;
    window_free(win);
    sampler_free(s);
    return samples;
}
