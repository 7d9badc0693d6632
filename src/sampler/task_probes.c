#include "sampler/task_probes.h"

#include "base/hash.h"
#include "interp/greenlet/greenlets.h"
#include "interp/tasks/task_kinds.h"
#include "sampler/task_change.h"

enum {
    PAGES_PER_FETCH = 32
};

static void probe_task(const visit *v, task_page *page, sampled_task *t, const void *copy,
                       uint64_t failures)
{
    task_reader *reader = &v->visitor->reader;
    task_probe probe = task_probe_of(reader->reader->snap, reader->reader->asyncio, t->ref, copy);
    if (snapshot_failures(reader->reader->snap) != failures) { /* it would seem gone */
        t->has_moved = page->has_moved = true;
        page->checksum = 0;
        return;
    }
    const task_loop *loop =
        probe.finding == PROBE_WAITING ? task_loops_get(&reader->loops, probe.loop) : NULL;
    uint32_t fingerprint =
        loop != NULL ? (uint32_t)hash_mix(loop->stamp, probe.fingerprint) | 1 : 0;
    t->has_moved |= fingerprint != t->fingerprint || probe.finding == PROBE_UNCLEAR ||
                    probe.finding == PROBE_GONE || t->is_unsteady;
    t->fingerprint = fingerprint;
    page->has_moved |= t->has_moved;
    bool needs_no_read = loop == NULL && probe.finding != PROBE_UNCLEAR;
    if (needs_no_read && t->has_moved && !is_charged(v, t)) {
        task_change c = task_change_of(t, page, v->plan->is_idle, v->tick->now);
        task_finding found = probe.finding == PROBE_GONE ? FOUND_GONE : FOUND_NO_SAMPLE;
        task_change_apply(v, &c, &(task_reading){.state.found = found, .holds_no_locks = true});
    }
}

static void find_range(task_page *page, const asyncio_layout *asyncio)
{
    uintptr_t end = 0;
    page->start = UINTPTR_MAX;
    for (size_t i = 0; i < page->count; i++) {
        uintptr_t address = ref_address(page->tasks[i].ref);
        uintptr_t after = address + task_probe_bytes(asyncio, ref_kind(page->tasks[i].ref));
        page->start = address < page->start ? address : page->start;
        end = after > end ? after : end;
    }
    page->size = (uint32_t)(end - page->start);
}

static bool may_have_changed(const visit *v, const task_page *page)
{
    return page->count > 0 && page->seen_at.tick < v->visitor->changed_at;
}

/* Most idle pages are as they were to the last byte, and then their tasks need not be touched. */
static void probe_page(const visit *v, task_page *page, uint64_t failures)
{
    const task_reader *reader = &v->visitor->reader;
    const char *copy = snapshot_get(reader->reader->snap, page->start, page->size, 0);
    uint32_t before = page->checksum;
    page->checksum =
        copy != NULL && v->plan->is_idle
            ? (uint32_t)hash_mix(reader->loops.stamp, checksum_words(copy, page->size)) | 1
            : 0;
    bool is_same = before != 0 && page->checksum == before;
    for (size_t i = 0; !is_same && i < page->count; i++) {
        sampled_task *t = &page->tasks[i];
        size_t offset = ref_address(t->ref) - page->start;
        /* Its library may have been learnt, or learnt again, since the range was found. */
        bool is_in_copy =
            copy != NULL &&
            offset + task_probe_bytes(reader->reader->asyncio, ref_kind(t->ref)) <= page->size;
        probe_task(v, page, t, is_in_copy ? copy + offset : NULL, failures);
    }
}

/* The innermost frame of a greenlet that is waiting and seems not to have moved, or 0. An active
 * one that has not been read will soon be read, or idle. */
static uintptr_t frame_to_probe(const visit *v, const task_page *page, const char *copy,
                                const sampled_task *t)
{
    greenlet_head head;
    size_t offset = ref_address(t->ref) - page->start;
    return ref_kind(t->ref) == KIND_GREENLET && t->fingerprint != 0 && !t->has_moved &&
                   (v->plan->is_idle || t->state.found != FOUND_NOT_READ) &&
                   offset + task_probe_bytes(NULL, KIND_GREENLET) <= page->size &&
                   greenlet_of_copy(copy + offset, ref_address(t->ref), &head)
               ? head.innermost
               : 0;
}

/* A greenlet that waits again at the same depth changes none of its own bytes. */
static void probe_frames(const visit *v, task_page *page, bool only_want)
{
    snapshot *snap = v->visitor->reader.reader->snap;
    const char *copy = snapshot_get(snap, page->start, page->size, 0);
    for (size_t i = 0; copy != NULL && i < page->count; i++) {
        sampled_task *t = &page->tasks[i];
        uintptr_t frame = frame_to_probe(v, page, copy, t);
        if (frame != 0 && only_want) {
            greenlet_frames_want(snap, frame);
        } else if (frame != 0) {
            page->has_moved |= sampled_task_check_frames(t, greenlet_frames_checksum(snap, frame));
        }
    }
}

static bool are_triggers_due(const visit *v, const task_page *page)
{
    return page->may_have_triggers &&
           (v->visitor->reader.readiness.may_change || may_have_changed(v, page));
}

static void probe_triggers(const visit *v, task_page *page, bool only_want)
{
    task_reader *reader = &v->visitor->reader;
    page->may_have_triggers = false;
    for (size_t i = 0; i < page->count; i++) {
        sampled_task *t = &page->tasks[i];
        page->may_have_triggers |= t->trigger != 0;
        if (t->trigger == 0 || t->has_moved) {
            continue;
        }
        if (only_want) {
            trigger_want(reader->reader->snap, t->trigger);
        } else if (trigger_may_have_fired(&reader->readiness, reader->reader, t->trigger)) {
            t->has_moved = page->has_moved = true;
        }
    }
}

static void probe_pages(const visit *v, task_page **pages, size_t count)
{
    stack_reader *reader = v->visitor->reader.reader;
    uint64_t failures = snapshot_failures(reader->snap);
    snapshot_reset(reader->snap, false);
    for (size_t i = 0; i < count; i++) {
        if (may_have_changed(v, pages[i]) || are_frames_due(v, pages[i])) {
            if (pages[i]->start == 0) {
                find_range(pages[i], reader->asyncio);
            }
            snapshot_want_exactly(reader->snap, pages[i]->start, pages[i]->size);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (may_have_changed(v, pages[i])) {
            pages[i]->is_unread = true;
            probe_page(v, pages[i], failures);
        }
    }
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count; i++) {
            if (are_frames_due(v, pages[i])) {
                probe_frames(v, pages[i], pass == 0);
            }
            if (are_triggers_due(v, pages[i])) {
                probe_triggers(v, pages[i], pass == 0);
            }
        }
    }
}

void task_probes_take(const visit *v)
{
    for (size_t at = 0; at < v->plan->page_count; at += PAGES_PER_FETCH) {
        size_t left = v->plan->page_count - at;
        probe_pages(v, v->plan->pages + at, left < PAGES_PER_FETCH ? left : PAGES_PER_FETCH);
    }
}
