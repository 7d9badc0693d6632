/* task_pages.h: a set of tasks, grouped by the page of memory that each starts in. One copy of a
 * page shows which of its twenty or so tasks have moved.
 *
 * Ownership: it owns its pages and tasks. All zeros is an empty set. A pointer to a task lasts
 *            until the next change to its page.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    the caller's.
 */
#pragma once

#include "base/addr_map.h"
#include "base/buffer.h"
#include "sampler/sampled_task.h"

typedef struct {
    uintptr_t number;
    moment seen_at;        /* when its tasks were last known to be as we have them */
    moment frames_seen_at; /* the same for the frames of its greenlets */
    int64_t joined_at_ns;  /* when it last gained a task */
    uint32_t noted_at;     /* the latest of its tasks' */
    uintptr_t start; /* of the bytes that hold its tasks; 0 until a visit has worked that out */
    uint32_t size;
    uint32_t checksum; /* of those bytes, as they were probed; 0 if they must be probed again */
    bool may_have_triggers;
    bool has_greenlets;
    bool lacks_checksums; /* of the frames of some of them */
    bool has_moved;       /* some task of it */
    bool is_unread;       /* some task is, or was read before the last change */
    bool was_examined;    /* its last visit looked at its tasks */
    sampled_task *tasks;
    uint16_t count;
    uint16_t capacity;
} task_page;

typedef struct {
    buffer pages; /* of task_page pointers */
    addr_map by_number;
    size_t task_count;
} task_pages;

sampled_task *task_pages_find(const task_pages *set, task_ref task, task_page **page);

/* The task is not in the set. A new page starts with `seen_at`. False when out of memory. */
bool task_pages_add(task_pages *set, const sampled_task *task, moment seen_at);

/* The page's last task takes its place. */
void task_pages_remove(task_pages *set, task_page *page, sampled_task *task);

/* Frees the empty pages. The rest keep their order. */
void task_pages_trim(task_pages *set);
void task_pages_free(task_pages *set);

static inline size_t page_count(const task_pages *set)
{
    return set->pages.size / sizeof(task_page *);
}

static inline task_page **pages_of(const task_pages *set)
{
    return (task_page **)(void *)set->pages.bytes;
}
