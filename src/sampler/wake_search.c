#include "sampler/wake_search.h"

#include "base/hash.h"
#include "os/clock.h"

#include <math.h>

enum {
    TICKS_OF_TRIAL = 8
};

/* How many cold threads a tick looks at, while they are quiet and while they are waking. */
typedef struct {
    double quiet_clocks;
    double alert_clocks;
    double quiet_wires;
    double alert_wires;
} search_budget;

/* A clock costs about as much as ten wires. A coarse one proves nothing, so the thread's stack has
 * to be read as well. The longest stride must fit in 16 bits. */
static const search_budget USUAL_BUDGET = {8, 16, 64, UINT16_MAX};
static const search_budget COARSE_CLOCKS_BUDGET = {1, 2, 64, UINT16_MAX};
static const search_budget SLOW_READS_BUDGET = {0.34, 1, 1, 16};

static const search_budget *budget_for(const threads_shared *shared)
{
    return shared->clocks_are_fine  ? &USUAL_BUDGET
           : reads_are_slow(shared) ? &SLOW_READS_BUDGET
                                    : &COARSE_CLOCKS_BUDGET;
}

/* Each wake-up buys a little time, so that one thread with a heartbeat does not keep us alert. */
#define ALERT_PER_WAKEUP_NS (200 * NS_PER_MS)
#define LONGEST_ALERT_NS (3 * NS_PER_S)
#define WATCH_NS (3 * NS_PER_S) /* after a move that tripped no wire; and between trials */

void wake_search_start(wake_search *search, const tick_state *tick)
{
    *search = (wake_search){.random = (uint64_t)tick->now.ns};
}

static size_t stride_for(size_t count, double most)
{
    return (double)count <= most ? 1 : (size_t)ceil((double)count / most);
}

search_pass wake_search_begin(wake_search *search, const tick_state *tick,
                              const threads_shared *shared, size_t cold_count)
{
    const gil_state *gil = &shared->gil;
    const search_budget *budget = budget_for(shared);
    search->may_have_missed |= !gil->enabled || gil->switches - search->switches > 1;
    search->switches = gil->switches;
    bool is_alert = tick->now.ns < search->alert_until_ns;

    size_t stride = stride_for(cold_count, is_alert ? budget->alert_wires : budget->quiet_wires);
    search_pass pass = {.reads_wires = search->may_have_missed};
    if (!search->may_have_missed || tick->now.tick - search->complete_at >= (int64_t)stride) {
        stride = 1;
        search->complete_at = search->may_have_missed ? tick->now.tick : search->complete_at;
        search->may_have_missed = false;
    }
    double clocks = is_alert ? budget->alert_clocks : budget->quiet_clocks;
    pass.clock_stride = stride * stride_for(cold_count, clocks * (double)stride);
    pass.stride = pass.reads_wires ? stride : pass.clock_stride;
    search->polls_everyone = (double)cold_count <= budget->quiet_clocks;
    pass.first_slot = random_next(&search->random) % pass.clock_stride;
    pass.left = (cold_count + pass.stride - 1 - (pass.first_slot % pass.stride)) / pass.stride;

    for (size_t i = 0; i < WATCHED_PLACES; i++) {
        if (search->places[i].until_ns > tick->now.ns) {
            pass.places[pass.place_count++] = search->places[i].place;
        }
    }
    return pass;
}

static bool is_watched(const search_pass *pass, const sampled_thread *t)
{
    for (size_t i = 0; i < pass->place_count; i++) {
        if (pass->places[i] == t->activity.place) {
            return true;
        }
    }
    return false;
}

size_t wake_search_next(search_pass *pass, safe_reader *memory, sampled_thread *const *cold,
                        sampled_thread *picked[SEARCH_BATCH])
{
    size_t count = pass->left < SEARCH_BATCH ? pass->left : SEARCH_BATCH;
    pass->left -= count;
    size_t start = (pass->left * pass->stride) + (pass->first_slot % pass->stride);
    uintptr_t addresses[SEARCH_BATCH] = {0};
    uintptr_t values[SEARCH_BATCH];
    for (size_t i = 0; i < count; i++) {
        addresses[i] = cold[start + (i * pass->stride)]->rest.wire.address;
    }
    size_t whole = pass->reads_wires ? safe_read_words(memory, addresses, count, values) : 0;

    size_t picked_count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = start + (i * pass->stride);
        thread_rest *rest = &cold[slot]->rest;
        bool is_suspect = pass->reads_wires && (i >= whole || values[i] != rest->wire.value ||
                                                is_watched(pass, cold[slot]));
        if (is_suspect || slot % pass->clock_stride == pass->first_slot) {
            rest->one_in = (uint16_t)(is_suspect ? pass->stride : pass->clock_stride);
            /* If the GIL ruled out a move, then any that shows was made since, and is not late. */
            rest->one_in_if_tripped = (uint16_t)(pass->reads_wires ? pass->stride : 1);
            picked[picked_count++] = cold[slot];
        }
    }
    return picked_count;
}

thread_before wake_search_before_poll(const wake_search *search, sampled_thread *t, bool had_rested)
{
    bool was_blocked = t->activity.state == STATE_BLOCKED && t->may_repeat;
    /* Hot threads show where wires fail too, and sooner. */
    if (was_blocked && t->rest.one_in == 0 && !search->polls_everyone) {
        t->rest.one_in = 1;
    }
    return (thread_before){
        .was_blocked = was_blocked,
        .had_rested = had_rested,
        .place = t->activity.place,
        .stack = t->open.current.stack,
        .labels = t->open.current.labels,
    };
}

/* Its entry, or else a new one instead of that which was watched longest ago. */
static watched_place *entry_of(wake_search *search, uint64_t place)
{
    watched_place *oldest = search->places;
    for (watched_place *entry = oldest; entry < search->places + WATCHED_PLACES; entry++) {
        if (entry->place == place) {
            return entry;
        }
        oldest = entry->until_ns < oldest->until_ns ? entry : oldest;
    }
    *oldest = (watched_place){.place = place};
    return oldest;
}

/* With `for_ns` 0, this only puts off a trial. */
static void watch(wake_search *search, watched_place *entry, const tick_state *tick, int64_t for_ns)
{
    search->may_have_missed |= for_ns > 0 && entry->until_ns <= tick->now.ns;
    if (entry->until_ns < tick->now.ns + for_ns) {
        entry->until_ns = tick->now.ns + for_ns;
    }
}

static void extend_alert(wake_search *search, int64_t now_ns)
{
    int64_t left_ns = search->alert_until_ns > now_ns ? search->alert_until_ns - now_ns : 0;
    left_ns += ALERT_PER_WAKEUP_NS;
    search->alert_until_ns = now_ns + (left_ns < LONGEST_ALERT_NS ? left_ns : LONGEST_ALERT_NS);
}

void wake_search_learn(wake_search *search, const tick_state *tick, const thread_before *before,
                       const sampled_thread *t, poll_result result)
{
    if (before->had_rested && result != POLL_IDLE) {
        extend_alert(search, tick->now.ns);
    }
    if (result != POLL_RAN || !before->was_blocked || !t->may_repeat || search->polls_everyone) {
        return;
    }
    bool is_blocked = t->activity.state == STATE_BLOCKED;
    bool has_moved = t->open.current.stack != before->stack ||
                     (is_blocked && t->open.current.labels != before->labels);
    if (has_moved && t->rest.is_untripped) {
        watch(search, entry_of(search, before->place), tick, WATCH_NS);
    } else if (has_moved && before->had_rested) {
        watch(search, entry_of(search, before->place), tick, 0); /* wires work there */
    } else if (!has_moved && is_blocked && t->rest.one_in > 1) {
        /* It has been somewhere unseen. That is usually just a timeout, but to wait until one of a
         * few random polls catches it elsewhere could take seconds. So try the place out. */
        watched_place *entry = entry_of(search, before->place);
        if (tick->now.ns - entry->until_ns > WATCH_NS) {
            watch(search, entry, tick, TICKS_OF_TRIAL * tick->period_ns);
        }
    }
}
