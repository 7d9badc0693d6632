/* The whole sampler, from the list of threads to a closed window. */
#include "world.h"

#include "address_space.h"
#include "os/clock.h"
#include "sampler/deadlocks.h"
#include "sampler/sampler.h"

const size_t least_found = 28; /* two ticks of five threads and nine leaves */

size_t read_world(void)
{
    safe_reader reader;
    check(safe_reader_open(&reader));
    space_set_undamaged(true);
    sampler_config config = {.capture = {.max_frames = 16, .task_markers = true}, .locks = true};
    sampler *s = sampler_new(&config, &reader);
    check(s != NULL);
    space_set_undamaged(false);
    world.request->start_ns = clock_monotonic_ns() - NS_PER_S; /* so it is slow */
    begun_requests_add(world.request);
    check(sampler_tick(s, NS_PER_MS));
    sampler_parts parts = sampler_lend_parts(s);
    lock_holders_tick(parts.holders, parts.tables, true);
    bool has_cycle = deadlocks_search_now(parts.deadlocks, parts.tables, parts.holders);
    size_t holds = BUFFER_COUNT(parts.holders->holds, lock_hold);
    window *win = sampler_close_window(s, 0, true);
    size_t samples = sampler_count(s).samples;
    window_free(win);
    sampler_free(s);
    return has_cycle && holds >= 3 ? samples : 0;
}
