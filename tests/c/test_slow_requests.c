/* Which requests get the places that are visited at every tick, on a clock of the test's own. */
#include "check.h"
#include "random.h"

#include "interp/births.h"
#include "interp/current_thread.h"
#include "os/clock.h"
#include "sampler/slow_requests.h"

enum {
    REQUESTS = 4000,
    TICK_NS = 10 * NS_PER_MS,
};

static snapshot *snap;
static slow_requests slow;
static request_record records[REQUESTS];
static size_t begun;
static uint64_t last_id;
static int64_t now_ns = NS_PER_S;

/* These three stand in for code that needs the interpreter. */
bool births_wants_waits(void)
{
    return true;
}

task_ref current_task_ref(void)
{
    return 8;
}

bool request_is_open(const request_record *request)
{
    return !request->has_ended;
}

static uint32_t endpoint_that_takes(const char *name, int64_t duration_ns)
{
    uint32_t endpoint = endpoint_number(text_of(name));
    endpoint_note_duration(endpoint, duration_ns);
    return endpoint;
}

static request_record *begin(uint32_t endpoint)
{
    request_record *record = &records[begun++];
    *record = (request_record){.id = ++last_id, .start_ns = now_ns++, .endpoint = endpoint};
    begun_requests_add(record);
    return record;
}

static void pass(int64_t length_ns, double load)
{
    for (int64_t end_ns = now_ns + length_ns; now_ns < end_ns;) {
        now_ns += TICK_NS;
        slow_requests_update(&slow, snap, now_ns, load);
    }
}

static bool is_chosen(const request_record *record)
{
    return slow_requests_find(&slow, (uint32_t)record->id) != NULL;
}

static void end_all(void)
{
    for (; begun > 0; begun--) {
        records[begun - 1].has_ended = true;
    }
    pass(20 * NS_PER_S, 0);
    CHECK_EQ(slow.count + slow.watched.size, 0);
}

static void test_a_request_is_chosen_exactly_while_it_is_slow(void)
{
    uint32_t endpoints[] = {endpoint_that_takes("a", 25 * NS_PER_MS),
                            endpoint_that_takes("b", 95 * NS_PER_MS),
                            endpoint_that_takes("c", 345 * NS_PER_MS)};
    uint64_t random = 1;
    size_t sightings = 0;
    while (begun < 1000) {
        begin(endpoints[random_below(&random, 3)]);
        pass(TICK_NS, 0);
        for (request_record *each = records; each < records + begun; each++) {
            bool is_slow = now_ns - each->start_ns >= endpoint_slow_after_ns(each->endpoint);
            CHECK_EQ(is_chosen(each), is_slow && !each->has_ended);
            sightings += is_chosen(each);
            if (random_below(&random, 16) == 0) {
                each->has_ended = true;
            }
        }
    }
    CHECK(sightings > 1000);
    end_all();
}

static void test_streams_take_no_more_than_their_share_and_not_for_ever(void)
{
    uint32_t streams = endpoint_that_takes("streams", NS_PER_MS);
    while (begun < 2000) {
        begin(streams);
    }
    pass(NS_PER_S, 0);
    CHECK_EQ(slow.count, MAX_SLOW_REQUESTS);
    CHECK(is_chosen(&records[0]) && !is_chosen(&records[MAX_SLOW_REQUESTS]));

    request_record *other = begin(endpoint_that_takes("other", NS_PER_MS));
    pass(5 * TICK_NS, 0);
    CHECK(is_chosen(other));
    pass(NS_PER_S, 100);
    CHECK(slow.count == 4 && is_chosen(other));
    pass(9 * NS_PER_S, 0);
    CHECK_EQ(slow.count, 0);
    end_all();
}

static void test_over_budget_a_busy_endpoint_must_show_slower_requests(void)
{
    uint32_t busy = endpoint_that_takes("busy", 50 * NS_PER_MS);
    while (begun < 24) {
        begin(busy);
    }
    pass(6 * TICK_NS, 0);
    request_record *later = begin(busy);
    request_record *rare = begin(endpoint_that_takes("rare", 50 * NS_PER_MS));
    pass(6 * TICK_NS, 2);
    CHECK(is_chosen(rare) && !is_chosen(later));
    pass(20 * TICK_NS, 2);
    CHECK(is_chosen(later));
    end_all();
}

static void test_hundreds_of_quick_requests_a_tick_do_not_delay_a_slow_one(void)
{
    uint32_t quick = endpoint_that_takes("quick", 25 * NS_PER_MS);
    uint32_t stuck = endpoint_that_takes("stuck", NS_PER_MS);
    while (begun < 600) {
        begin(begun % 30 == 0 ? stuck : quick);
    }
    pass(TICK_NS, 0);
    for (request_record *each = records; each < records + begun; each++) {
        CHECK_EQ(is_chosen(each), each->endpoint == stuck);
    }
    end_all();
}

int main(void)
{
    safe_reader reader;
    CHECK(safe_reader_open(&reader));
    snap = snapshot_new(&reader);
    CHECK(snap != NULL);
    RUN(test_a_request_is_chosen_exactly_while_it_is_slow);
    RUN(test_streams_take_no_more_than_their_share_and_not_for_ever);
    RUN(test_over_budget_a_busy_endpoint_must_show_slower_requests);
    RUN(test_hundreds_of_quick_requests_a_tick_do_not_delay_a_slow_one);
    slow_requests_free(&slow);
    snapshot_free(snap);
    safe_reader_close(&reader);
    return 0;
}
