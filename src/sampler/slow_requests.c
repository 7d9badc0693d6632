#include "sampler/slow_requests.h"

#include "os/clock.h"

enum {
    MAX_WATCHED = 16384,
    CHECKS_PER_TICK = 1024, /* a busy loop begins hundreds a tick once the rate has given way */
    CHECKS_PER_WAIT = 4,    /* for a place */
    MOST_LOAD = 3,
    FEWEST_PLACES = 4,
    LATELY_TO_DOUBLE = 8, /* the time that a request must have taken, over budget */
};

#define LONGEST_STAY_NS (10 * NS_PER_S)
#define FIRST_PAUSE_NS (100 * NS_PER_MS)
#define HALF_LIFE_NS (500 * NS_PER_MS)

typedef struct {
    begun_request begun;
    int64_t check_at_ns;
} watched_request;

static void watch(slow_requests *slow, begun_request begun, int64_t check_at_ns)
{
    watched_request added = {begun, check_at_ns};
    size_t at = BUFFER_COUNT(slow->watched, watched_request);
    if (at == MAX_WATCHED || !buffer_append(&slow->watched, &added, sizeof added)) {
        return;
    }
    watched_request *heap = BUFFER_ITEMS(slow->watched, watched_request);
    for (; at > 0 && heap[(at - 1) / 2].check_at_ns > check_at_ns; at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = added;
}

static bool take_due(slow_requests *slow, int64_t now_ns, begun_request *out)
{
    watched_request *heap = BUFFER_ITEMS(slow->watched, watched_request);
    if (slow->watched.size == 0 || heap[0].check_at_ns > now_ns) {
        return false;
    }
    *out = heap[0].begun;
    slow->watched.size -= sizeof *heap;
    size_t count = BUFFER_COUNT(slow->watched, watched_request);
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = (2 * at) + 1) {
        child += child + 1 < count && heap[child + 1].check_at_ns < heap[child].check_at_ns;
        if (heap[count].check_at_ns <= heap[child].check_at_ns) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return true;
}

/* False if it has ended, or has had its stay. */
static bool check(snapshot *snap, slow_request *request, int64_t now_ns)
{
    const request_record *copy = snapshot_get(snap, request->begun.record, sizeof *copy, 0);
    if (copy == NULL || copy->id != request->begun.id || !request_is_open(copy) ||
        copy->start_ns <= 0 || copy->start_ns > now_ns + NS_PER_S) {
        return false;
    }
    request->endpoint = copy->endpoint;
    request->start_ns = copy->start_ns;
    if (request->slow_at_ns == 0) {
        request->slow_at_ns = request->start_ns + endpoint_slow_after_ns(request->endpoint);
    }
    return now_ns - request->slow_at_ns < LONGEST_STAY_NS;
}

static void wait_for_place(slow_requests *slow, const slow_request *request, int64_t now_ns)
{
    watch(slow, request->begun, now_ns + ((now_ns - request->slow_at_ns) / CHECKS_PER_WAIT));
}

static size_t places_of(const slow_requests *slow, uint32_t endpoint)
{
    size_t count = 0;
    for (size_t i = 0; i < slow->count; i++) {
        count += slow->chosen[i].endpoint == endpoint;
    }
    return count;
}

/* The endpoint with the most places, if that is more than `least`; or else `otherwise`. */
static uint32_t largest_endpoint(const slow_requests *slow, size_t least, uint32_t otherwise)
{
    for (size_t i = 0; i < slow->count; i++) {
        size_t places = places_of(slow, slow->chosen[i].endpoint);
        otherwise = places > least ? slow->chosen[i].endpoint : otherwise;
        least = places > least ? places : least;
    }
    return otherwise;
}

static slow_request *youngest_of(slow_requests *slow, uint32_t endpoint)
{
    slow_request *youngest = NULL;
    for (slow_request *each = slow->chosen; each < slow->chosen + slow->count; each++) {
        if (each->endpoint == endpoint &&
            (youngest == NULL || each->start_ns > youngest->start_ns)) {
            youngest = each;
        }
    }
    return youngest;
}

/* NULL if it has no better claim than any that is chosen. */
static slow_request *place_to_take(slow_requests *slow, const slow_request *request)
{
    uint32_t own = request->endpoint;
    uint32_t endpoint = largest_endpoint(slow, places_of(slow, own) + 1, own);
    slow_request *youngest = youngest_of(slow, endpoint);
    return youngest != NULL && (endpoint != own || youngest->start_ns > request->start_ns)
               ? youngest
               : NULL;
}

static void choose(slow_requests *slow, const slow_request *request, int64_t now_ns, size_t places)
{
    bool is_free = slow->count < places;
    slow_request *place = is_free ? &slow->chosen[slow->count++] : place_to_take(slow, request);
    if (!is_free) {
        wait_for_place(slow, place != NULL ? place : request, now_ns);
    }
    if (place != NULL) {
        *place = *request;
        slow->lately[request->endpoint % ENDPOINT_TALLIES]++;
    }
}

static void drop_one(slow_requests *slow, int64_t now_ns)
{
    slow_request *dropped = youngest_of(slow, largest_endpoint(slow, 0, ENDPOINT_NONE));
    wait_for_place(slow, dropped, now_ns);
    *dropped = slow->chosen[--slow->count];
}

static int64_t eligible_at_ns(const slow_requests *slow, const slow_request *request,
                              bool is_over_budget)
{
    int64_t lately = is_over_budget ? slow->lately[request->endpoint % ENDPOINT_TALLIES] : 0;
    return request->slow_at_ns +
           ((request->slow_at_ns - request->start_ns) / LATELY_TO_DOUBLE * lately);
}

static void halve_tallies(slow_requests *slow, int64_t now_ns)
{
    int64_t times = (now_ns - slow->halved_at_ns) / HALF_LIFE_NS;
    for (size_t i = 0; times > 0 && i < ENDPOINT_TALLIES; i++) {
        slow->lately[i] >>= times < 16 ? times : 16;
    }
    slow->halved_at_ns += times * HALF_LIFE_NS;
}

/* Routing may yet give it an endpoint with a shorter limit. A request that ends long before its
 * limit must not stay in the heap until then. */
static int64_t next_check_ns(const slow_request *request, int64_t now_ns, int64_t eligible_ns)
{
    int64_t pause_ns = now_ns - request->start_ns;
    if (request->endpoint != ENDPOINT_NONE && pause_ns < FIRST_PAUSE_NS) {
        pause_ns = FIRST_PAUSE_NS;
    }
    return eligible_ns < now_ns + pause_ns ? eligible_ns : now_ns + pause_ns;
}

/* False if a read failed, so that they would all seem to have ended. */
static bool fetch_records(const slow_requests *slow, snapshot *snap, const begun_request *due,
                          size_t due_count)
{
    uint64_t failures = snapshot_failures(snap);
    snapshot_reset(snap, false);
    for (size_t i = 0; i < due_count + slow->count; i++) {
        const begun_request *begun = i < due_count ? &due[i] : &slow->chosen[i - due_count].begun;
        snapshot_want_exactly(snap, begun->record, sizeof(request_record));
    }
    snapshot_fetch(snap);
    return snapshot_failures(snap) == failures;
}

void slow_requests_update(slow_requests *slow, snapshot *snap, int64_t now_ns, double load)
{
    for (begun_request begun; begun_requests_read(&slow->cursor, &begun);) {
        watch(slow, begun, now_ns);
    }
    begun_request due[CHECKS_PER_TICK];
    size_t due_count = 0;
    while (due_count < CHECKS_PER_TICK && take_due(slow, now_ns, &due[due_count])) {
        due_count++;
    }
    if (due_count + slow->count == 0 || !fetch_records(slow, snap, due, due_count)) {
        for (size_t i = 0; i < due_count; i++) {
            watch(slow, due[i], now_ns);
        }
        return;
    }
    for (size_t i = slow->count; i > 0; i--) {
        if (!check(snap, &slow->chosen[i - 1], now_ns)) {
            slow->chosen[i - 1] = slow->chosen[--slow->count];
        }
    }
    size_t places = load > MOST_LOAD ? FEWEST_PLACES : MAX_SLOW_REQUESTS;
    if (slow->count > places) {
        drop_one(slow, now_ns);
    }
    halve_tallies(slow, now_ns);
    for (size_t i = 0; i < due_count; i++) {
        slow_request request = {.begun = due[i], .is_new = true};
        if (!check(snap, &request, now_ns)) {
            continue;
        }
        int64_t eligible_ns = eligible_at_ns(slow, &request, load > 1);
        if (eligible_ns <= now_ns) {
            choose(slow, &request, now_ns, places);
        } else {
            watch(slow, due[i], next_check_ns(&request, now_ns, eligible_ns));
        }
    }
}

slow_request *slow_requests_find(slow_requests *slow, uint32_t id)
{
    for (size_t i = 0; id != 0 && i < slow->count; i++) {
        if ((uint32_t)slow->chosen[i].begun.id == id) {
            return &slow->chosen[i];
        }
    }
    return NULL;
}

void slow_requests_free(slow_requests *slow)
{
    buffer_free(&slow->watched);
}
