/* The whole sampler, from the list of threads to a closed window. */
#include "world.h"

#include "os/clock.h"
#include "sampler/sampler.h"

const size_t least_found = 20; /* two ticks of three threads and seven leaves */

size_t read_world(void)
{
    safe_reader reader;
    check(safe_reader_open(&reader));
    sampler *s = sampler_new(&(sampler_config){.capture = {.max_frames = 16, .task_markers = true}},
                             &reader);
    check(s != NULL && sampler_tick(s, NS_PER_MS));
    window *win = sampler_close_window(s, 0, true);
    size_t samples = sampler_count(s).samples;
    window_free(win);
    sampler_free(s);
    return samples;
}
