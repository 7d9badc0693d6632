/* sampled_task.h: one task's awaiting time, and the moment up to which it has been charged.
 *
 * Only time within a task's own life is charged to its name. Whatever else its state stands for is
 * an estimate, which has no name, span or timestamp.
 *
 * Ownership: task_pages.h owns these.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 */
#pragma once

#include "interp/task_head.h"
#include "sampler/tick.h"

typedef enum {
    FOUND_NOT_READ, /* since it last moved */
    FOUND_AWAITING,
    FOUND_NO_SAMPLE, /* its time shows in other samples, or its loop is not running */
    FOUND_GONE,
} task_finding;

typedef struct {
    task_finding found;
    stack_id stack; /* these three are 0 unless it is awaiting */
    labels_id labels;
    uint32_t span; /* a hash of the ids of its span and its request, or 0 */
    uint32_t name; /* a hash, or 0 */
    bool is_ready; /* it waits only for its loop */
} task_state;

/* A length of time. */
typedef moment elapsed;

typedef struct {
    task_ref ref;
    uint64_t trigger; /* see task_readiness.h */
    uint32_t request; /* the low bits of its id when the task was last read, or 0 */
    uint32_t fingerprint;
    uint32_t frames_checksum; /* of a greenlet, or 0 if none has been taken since it moved */
    uint32_t read_at;         /* the low bits of a tick */
    uint32_t noted_at;        /* likewise: when it was last born, or began a wait */
    uint32_t stood_since;     /* see sampled_task_stood_ns() */
    uint32_t awaited_lock;    /* see lock_tag(); 0 for none */
    task_state state;
    moment charged_until; /* in the future, if an estimate has covered that time */
    moment moved_at;      /* when it last moved or changed sets; it was seen then */
    /* Its first visit as an active task stood for this much time before it became one. */
    uint32_t overlap_us;
    uint16_t overlap_ticks;
    bool is_joining : 1; /* that visit is yet to come */
    bool is_newborn : 1; /* no visit has settled its time yet */
    bool has_moved : 1;  /* since it was last read */
    bool has_woken : 1;  /* a visit has found that it moved; the table clears it */
    bool is_running : 1; /* at this tick */
    bool is_listed : 1;  /* it was found in a list, and has not been idle or begun a wait since */
    bool has_moved_in_place : 1; /* only its frames have shown that */
    bool has_had_turns : 1;      /* it has been found to move since its first visit */
    bool is_unsteady : 1;        /* so it is read at every visit */
    bool was_active : 1;         /* before it joined the slow set */
    bool is_nameless : 1;
    bool holds_no_locks : 1; /* these three are from its last read, and end when it moves */
    bool is_in_cycle : 1;
    bool is_inspected : 1; /* for the locks that it holds */
    bool has_waited : 1;   /* for a lock, ever; so it is a likely holder */
} sampled_task;

static inline elapsed time_between(moment from, moment until)
{
    /* charged_until moves on for each tick at which the task ran. Ticks differ in length, so it can
     * be ahead in time while it is behind in ticks. */
    return until.tick > from.tick
               ? (elapsed){until.ns > from.ns ? until.ns - from.ns : 0, until.tick - from.tick}
               : (elapsed){0};
}

static inline moment time_add(moment at, elapsed more)
{
    return (moment){at.ns + more.ns, at.tick + more.tick};
}

static inline moment later_of(moment a, moment b)
{
    return a.tick > b.tick ? a : b;
}

/* In this unit, 32 bits last for 16 months. */
#define STOOD_UNIT_NS (10 * NS_PER_MS)

static inline uint32_t stood_clock(int64_t ns)
{
    return (uint32_t)(ns / STOOD_UNIT_NS);
}

/* How long it has not been seen to move. */
static inline int64_t sampled_task_stood_ns(const sampled_task *t, const tick_state *tick)
{
    return (int64_t)(stood_clock(tick->now.ns) - t->stood_since) * STOOD_UNIT_NS;
}

/* Notes whether a greenlet that seemed not to have moved has done so. Returns that. */
bool sampled_task_check_frames(sampled_task *t, uint32_t checksum);

/* Charges the time up to `until` to the task's state, which has been read. */
void sampled_task_charge(sampled_task *t, tick_state *tick, moment until);

/* The same as an estimate, with these LABELS_WITHOUT bits. */
void sampled_task_estimate(sampled_task *t, tick_state *tick, moment until, labels_id without);

/* For time that belongs to no task that we could name. */
void task_state_estimate(const task_state *state, tick_state *tick, elapsed length);
void task_time_add_marker(tick_state *tick, text marker, elapsed length);
