#include "sampler/task_pace.h"

#include "os/clock.h"

#include <math.h>

/* Reading a task that is five coroutines deep takes about 10 units. */
typedef struct task_budget {
    int64_t active_work, idle_work, slow_work; /* for each tick */
    size_t idle_pages;                         /* likewise, at least */
    size_t reads, rechecks;                    /* for each visit */
} task_budget;

static const task_budget USUAL_BUDGET = {150, 50, 250, 4, 64, 16};
static const task_budget THOROUGH_BUDGET = {1600, 800, 1600, 16, 256, 64};

enum {
    READS_AT_START = 1024, /* so that in a short recording too, most tasks have their names */
    READS_AT_CLOSING = 8192,
    IDLE_MOVED_READS = 32, /* at each tick, whatever the debt */
    FEW_HANDLES = 64,      /* for the visits that come at every tick, whatever they cost */
    SMOOTHED_TICKS = 32,
    LONGEST_PAUSE_TICKS = 10,
    FEW_TASKS_PAUSE_TICKS = 3,
    TASKS_PER_PAUSE_TICK = 16,
    VISITS_PER_WAIT = 8,
    TICKS_BETWEEN_SLOW_RECHECKS = 16,
};

#define LONGEST_PAUSE_NS (200 * NS_PER_MS) /* if that is more */
#define IDLE_ROUND_NS (500 * NS_PER_MS)
#define LONGEST_IDLE_PAUSE_NS (4 * NS_PER_S)

task_pace task_pace_start(const tick_state *tick, bool is_thorough)
{
    return (task_pace){.budget = is_thorough ? &THOROUGH_BUDGET : &USUAL_BUDGET,
                       .active_seen_at = tick->now};
}

static int64_t paid_down(int64_t debt, int64_t work)
{
    return debt > work ? debt - work : 0;
}

void task_pace_pay(task_pace *pace)
{
    pace->active_debt = paid_down(pace->active_debt, pace->budget->active_work);
    pace->idle_debt = paid_down(pace->idle_debt, pace->budget->idle_work);
    pace->list_debt = paid_down(pace->list_debt, pace->budget->idle_work);
}

void task_pace_close_window(task_pace *pace)
{
    pace->active_debt = pace->idle_debt = pace->list_debt = 0;
}

static bool is_first_visit(const task_pace *pace)
{
    return pace->active_seen_at.tick == 0;
}

bool task_pace_plan_active(const task_pace *pace, const task_pages *active, bool closing,
                           visit_plan *plan)
{
    size_t reads = closing                ? READS_AT_CLOSING
                   : is_first_visit(pace) ? READS_AT_START
                                          : pace->budget->reads;
    *plan = (visit_plan){.pages = pages_of(active),
                         .page_count = page_count(active),
                         .is_closing = closing,
                         .moved_reads = reads,
                         .first_reads = closing ? reads : pace->budget->reads / 2,
                         .rechecks = pace->budget->rechecks,
                         .handles = MOST_HANDLES};
    return closing || pace->active_debt == 0 || plan->page_count == 0;
}

/* The pause goes by the cost of many visits. If an expensive one were followed by a long pause, the
 * short wait that made it expensive would be over by the next, and lose its time. */
void task_pace_note_active(task_pace *pace, const tick_state *tick, const task_pages *active,
                           const visit_plan *plan, visit_work work)
{
    int64_t cost = work.probes + (int64_t)(plan->page_count / 4) +
                   (is_first_visit(pace) || plan->is_closing ? 0 : work.reads);
    double weight = fmin(1, (double)(tick->now.tick - pace->active_seen_at.tick) / SMOOTHED_TICKS);
    pace->active_cost += weight * ((double)cost - pace->active_cost);
    /* A crowd of new tasks makes a few visits dear. The others must not go unseen for that long. */
    double most_ticks =
        fmax(LONGEST_PAUSE_TICKS, (double)LONGEST_PAUSE_NS / (double)(tick->period_ns + 1));
    /* So do deep stacks, and a few tasks give too few samples unless they are visited often. */
    most_ticks = fmin(
        most_ticks, fmax(FEW_TASKS_PAUSE_TICKS, (double)active->task_count / TASKS_PER_PAUSE_TICK));
    pace->active_cost = fmin(pace->active_cost, most_ticks * (double)pace->budget->active_work);
    pace->active_debt = (int64_t)pace->active_cost;
    pace->active_seen_at = tick->now;
}

visit_plan task_pace_plan_slow(const tick_state *tick, const task_pages *slow, bool closing)
{
    bool rechecks = tick->now.tick % TICKS_BETWEEN_SLOW_RECHECKS == 0;
    return (visit_plan){.pages = pages_of(slow),
                        .page_count = page_count(slow),
                        .is_slow = true,
                        .is_closing = closing,
                        .moved_reads = MAX_SLOW_TASKS,
                        .first_reads = MAX_SLOW_TASKS,
                        .rechecks = rechecks ? USUAL_BUDGET.rechecks : 0,
                        .handles = FEW_HANDLES};
}

void task_pace_note_slow(task_pace *pace, int64_t work)
{
    double cost = pace->slow_cost + (((double)work - pace->slow_cost) / SMOOTHED_TICKS);
    pace->slow_cost = work == 0 && cost < 1 ? 0 : cost; /* denormal numbers are slow */
}

double task_pace_slow_load(const task_pace *pace)
{
    return pace->slow_cost / (double)pace->budget->slow_work;
}

/* The end of a wait is only known to lie between two visits. The longer the wait has lasted, the
 * less that matters. */
static bool is_due(const task_page *page, const tick_state *tick, int64_t longest_ns)
{
    int64_t pause_ns = (tick->now.ns - page->joined_at_ns) / VISITS_PER_WAIT;
    return tick->now.ns - page->seen_at.ns >= (pause_ns < longest_ns ? pause_ns : longest_ns);
}

/* The turn moves on whether or not there is anything to do. If it waited for a change, the pages
 * just ahead of it would always be the first to be seen. */
static size_t take_due_pages(task_pace *pace, const tick_state *tick, const task_pages *idle)
{
    size_t least = pace->budget->idle_pages;
    size_t share = page_count(idle) * (size_t)tick->period_ns / IDLE_ROUND_NS;
    size_t end = pace->idle_turn + (share > least ? share : least);
    /* A pause that would leave fewer than the least pages for a tick saves too little. */
    int64_t longest_ns = share > least ? (int64_t)(page_count(idle) / least) * tick->period_ns : 0;
    longest_ns = longest_ns < LONGEST_IDLE_PAUSE_NS ? longest_ns : LONGEST_IDLE_PAUSE_NS;
    size_t count = 0;
    while (pace->idle_turn < end && pace->idle_turn < page_count(idle) && count < MOST_IDLE_PAGES) {
        task_page *page = pages_of(idle)[pace->idle_turn++];
        if (is_due(page, tick, longest_ns)) {
            pace->idle_pages[count++] = page;
        }
    }
    return count;
}

visit_plan task_pace_plan_idle(task_pace *pace, const tick_state *tick, task_pages *idle,
                               bool closing)
{
    /* A wait that began during a long visit to the active tasks is not in the log that this tick
     * read. It would be taken for one that the log misses, and stand for many. */
    if (!closing && pace->active_seen_at.tick == tick->now.tick &&
        pace->active_debt > pace->budget->active_work) {
        return (visit_plan){0};
    }
    if (closing || pace->idle_turn >= page_count(idle)) {
        task_pages_trim(idle);
        pace->idle_turn = 0;
    }
    size_t reads = closing ? READS_AT_CLOSING : pace->idle_debt == 0 ? pace->budget->reads / 2 : 0;
    return (visit_plan){.pages = closing ? pages_of(idle) : pace->idle_pages,
                        .page_count = closing ? page_count(idle) : take_due_pages(pace, tick, idle),
                        .is_idle = true,
                        .is_closing = closing,
                        .moved_reads = reads > IDLE_MOVED_READS ? reads : IDLE_MOVED_READS,
                        .first_reads = reads,
                        .rechecks = reads > 0 ? pace->budget->rechecks : 0,
                        .handles = FEW_HANDLES,
                        .ticks_between_frames =
                            (int64_t)idle->task_count / pace->budget->idle_work};
}

/* Only a visit that had a budget adds to the debt, so tasks that keep waking cannot leave the
 * others unread for ever. */
void task_pace_note_idle(task_pace *pace, const visit_plan *plan, visit_work work)
{
    if (plan->first_reads > 0 && !plan->is_closing) {
        pace->idle_debt = work.reads;
    }
}
