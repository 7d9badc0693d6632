#include "interp/cpython.h"

#include "interp/locks/holds.h"

#include "interp/objects.h"
#include "interp/stack/frames.h"

enum {
    MAX_GENERATORS = 16, /* that are searched for one thread or task */
    MAX_FRAMES_SEARCHED = 1024,
};

typedef struct {
    lock_reader *reader;
    snapshot *snap;
    code_cache *codes;
    held_locks held;
    uintptr_t given_up[2]; /* by a Condition.wait(), or by a release() inside the block */
    bool has_released_one; /* for a while, and which one is not known */
    uintptr_t generators[MAX_GENERATORS];
    size_t generator_count;
} search;

static void add_lock(search *s, uintptr_t lock)
{
    bool is_new = lock != 0 && lock != s->given_up[0] && lock != s->given_up[1];
    for (size_t i = 0; i < s->held.count; i++) {
        is_new &= s->held.locks[i] != lock;
    }
    if (is_new && s->held.count < MAX_HELD_LOCKS) {
        s->held.locks[s->held.count++] = lock;
    }
}

/* Before 3.14 a block keeps the bound __exit__. From then on it keeps a function and its `self`,
 * or else something bound and NULL. */
static uintptr_t manager_in(snapshot *snap, uintptr_t frame, size_t slot)
{
    uintptr_t last = frame_variable(snap, frame, slot);
    if (PY_AT_LEAST(14) && last != 0) {
        return last;
    }
    uintptr_t bound = PY_AT_LEAST(14) ? frame_variable(snap, frame, slot - 1) : last;
    return method_owner(snap, bound) != bound ? method_owner(snap, bound) : 0;
}

static void search_frame(search *s, uintptr_t frame, code_position at)
{
    const code_site *site = site_at(&s->reader->sites, snapshot_reader(s->snap), at);
    s->has_released_one |= site != NULL && site->is_between_release_and_acquire;
    for (size_t i = 0; site != NULL && i < site->block_count; i++) {
        uintptr_t manager = manager_in(s->snap, frame, site->block_slots[i]);
        switch (lock_class_of(s->reader, s->snap, manager)) {
        case CLASS_OTHER:
            break;
        case CLASS_CONDITION:
            add_lock(s, object_attribute(s->snap, manager, layout.keys.lock).value);
            break;
        case CLASS_GENERATOR_MANAGER:
            if (s->generator_count < MAX_GENERATORS) {
                s->generators[s->generator_count++] =
                    object_attribute(s->snap, manager, layout.keys.generator).value;
            }
            break;
        case CLASS_TIMEOUT:
            s->held.has_timeout = true;
            break;
        default:
            add_lock(s, manager);
        }
    }
}

static void search_generator(search *s, uintptr_t generator)
{
    const PyGenObject *copy =
        snapshot_get(s->snap, generator, GENERATOR_FRAME_OFFSET + FRAME_HEAD_BYTES, 0);
    code_position at;
    if (copy != NULL &&
        (copy->ob_base.ob_type == &PyGen_Type || copy->ob_base.ob_type == &PyAsyncGen_Type) &&
        generator_is_suspended(copy) &&
        code_position_of(s->codes, s->snap, (const char *)copy + GENERATOR_FRAME_OFFSET, &at)) {
        search_frame(s, generator + GENERATOR_FRAME_OFFSET, at);
    }
}

held_locks held_locks_read(lock_reader *reader, snapshot *snap, code_cache *codes,
                           frame_cursor frames, const blocking_wait *wait)
{
    search s = {.reader = reader, .snap = snap, .codes = codes};
    s.given_up[1] = wait->kind == WAIT_FOR_LOCK && !wait->enters_block ? wait->object : 0;
    for (int i = 0; frames.address != 0 && i < MAX_FRAMES_SEARCHED; i++) {
        waiting_function function = waiting_function_of(frames.at.code);
        if (function == FUNCTION_WAITS_ON_CONDITION) {
            uintptr_t condition = cursor_variable(snap, &frames, 0);
            s.given_up[0] = object_attribute(snap, condition, layout.keys.lock).value;
        }
        s.held.has_timeout |= function == FUNCTION_MAY_TIME_OUT ||
                              (function == FUNCTION_WAITS_FOR_TASKS &&
                               cursor_variable(snap, &frames, 1) != ADDRESS(Py_None));
        if (frames.at.code->has_with) {
            search_frame(&s, frames.address, frames.at);
        }
        frame_cursor_advance(&frames);
    }
    for (size_t i = 0; i < s.generator_count; i++) {
        search_generator(&s, s.generators[i]);
    }
    return s.has_released_one ? (held_locks){.has_timeout = s.held.has_timeout} : s.held;
}

bool may_have_released(lock_reader *reader, snapshot *snap, frame_cursor frames)
{
    for (int i = 0; frames.address != 0 && i < MAX_FRAMES_SEARCHED; i++) {
        const code_site *site = site_at(&reader->sites, snapshot_reader(snap), frames.at);
        if (site == NULL || site->is_between_release_and_acquire) {
            return true;
        }
        frame_cursor_advance(&frames);
    }
    return false;
}

bool may_hold_locks(frame_cursor frames)
{
    while (frames.address != 0 && !frames.at.code->has_with) {
        frame_cursor_advance(&frames);
    }
    return frames.address != 0;
}
