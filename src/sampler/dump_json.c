/* dump_json.c: writes the document that dump.h describes. */
#include "sampler/dump_rows.h"

#include "base/json.h"
#include "os/self.h"
#include "profile/window_read.h"

typedef struct {
    const dump *d;
    buffer *out;
    bool is_ok;
    bool needs_comma;
    addr_map lock_indexes;
    addr_map rows; /* by party_key(), of the holders and the deadlocks' members */
} writer;

static void put(writer *w, text bytes)
{
    w->is_ok &= buffer_append(w->out, bytes.bytes, bytes.size);
}

static void begin_value(writer *w)
{
    if (w->needs_comma) {
        put(w, TEXT(","));
    }
    w->needs_comma = true;
}

static void open_list(writer *w)
{
    begin_value(w);
    put(w, TEXT("["));
    w->needs_comma = false;
}

static void close_list(writer *w)
{
    put(w, TEXT("]"));
    w->needs_comma = true;
}

static void put_string(writer *w, text string)
{
    begin_value(w);
    w->is_ok &= json_append_string(w->out, string);
}

/* There are a million for 100,000 tasks, and printf() would take most of the time. */
static void put_number(writer *w, int64_t number)
{
    char digits[sizeof "-9223372036854775808"];
    size_t start = sizeof digits;
    uint64_t left = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        digits[--start] = (char)('0' + (left % 10));
        left /= 10;
    } while (left > 0);
    if (number < 0) {
        digits[--start] = '-';
    }
    begin_value(w);
    put(w, (text){digits + start, sizeof digits - start});
}

static void put_key(writer *w, const char *key)
{
    put_string(w, text_of(key));
    put(w, TEXT(":"));
    w->needs_comma = false;
}

static text kept_text(const dump *d, dumped_text kept)
{
    return kept.size > 0 ? (text){(const char *)d->strings.bytes + kept.start, kept.size}
                         : TEXT("");
}

static uint64_t party_key(party who)
{
    return who.task != 0 ? who.task : who.thread | TASK_KINDS;
}

static void put_frames(writer *w)
{
    const window *win = w->d->renderer.win;
    for (frame_id id = 0; id < window_frame_count(win); id++) {
        frame_info frame = window_frame_info(win, id);
        open_list(w);
        put_string(w, frame.name);
        put_string(w, frame.module);
        put_string(w, frame.file);
        put_number(w, frame.line);
        close_list(w);
    }
}

static void put_stacks(writer *w)
{
    const window *win = w->d->renderer.win;
    for (stack_id id = 0; id < window_stack_count(win); id++) {
        size_t depth;
        const frame_id *frames = window_stack_at(win, id, &depth);
        open_list(w);
        while (depth > 0) {
            put_number(w, frames[--depth]);
        }
        close_list(w);
    }
}

static void put_requests(writer *w)
{
    for (size_t i = 0; i < BUFFER_COUNT(w->d->requests, dumped_request); i++) {
        const dumped_request *request = &BUFFER_ITEMS(w->d->requests, dumped_request)[i];
        open_list(w);
        put_number(w, (int64_t)request->id);
        if (request->endpoint.size > 0) {
            put_string(w, kept_text(w->d, request->endpoint));
        } else {
            begin_value(w);
            put(w, TEXT("null"));
        }
        put_number(w, request->age_ns / NS_PER_MS);
        close_list(w);
    }
}

static void put_party(writer *w, party who)
{
    const dumped_row *row = addr_map_get(&w->rows, party_key(who));
    open_list(w);
    put_number(w, row != NULL ? row->tid : 0);
    put_number(w, row != NULL && who.task != 0 ? (int64_t)row->task_id : 0);
    close_list(w);
}

static void put_locks(writer *w)
{
    const addr_map *locks = &w->d->tables.waits->locks;
    const lock_holders *holders = w->d->holders;
    uint64_t addresses[MAX_CONTENDED_LOCKS];
    size_t count = wait_table_keys(locks, addresses, MAX_CONTENDED_LOCKS);
    for (size_t i = 0; i < count; i++) {
        const contended_lock *lock = addr_map_get(locks, addresses[i]);
        id_memo_put(&w->lock_indexes, addresses[i], (uint32_t)i);
        open_list(w);
        put_string(w, lock_name(lock));
        open_list(w);
        for (size_t k = 0; k < BUFFER_COUNT(holders->holds, lock_hold); k++) {
            const lock_hold *hold = &BUFFER_ITEMS(holders->holds, lock_hold)[k];
            if (hold->lock == addresses[i] && lock_hold_counts(holders, hold, lock) &&
                addr_map_get(&w->rows, party_key(hold->holder)) != NULL) {
                put_party(w, hold->holder);
            }
        }
        close_list(w);
        close_list(w);
    }
}

static void put_deadlocks(writer *w)
{
    for (size_t i = 0; i < w->d->deadlocks->count; i++) {
        const buffer *members = &w->d->deadlocks->all[i].members;
        open_list(w);
        for (size_t k = 0; k < BUFFER_COUNT(*members, deadlock_member); k++) {
            const deadlock_member *member = &BUFFER_ITEMS(*members, deadlock_member)[k];
            open_list(w);
            put_party(w, member->who);
            put_string(w, text_of(member->phrase));
            close_list(w);
        }
        close_list(w);
    }
}

/* Among many tasks, a sampler may take seconds to notice that one has moved, and dates the move
 * from then. But none has moved since its loop's thread last did. */
static int64_t stood_ns_of(const dump *d, const dumped_row *row)
{
    int64_t own_ns = party_stood_ns(&d->tables, row->who);
    int64_t runner_ns = party_stood_ns(&d->tables, row->runner);
    return own_ns > runner_ns ? own_ns : runner_ns;
}

static void put_place(writer *w, const dumped_row *row)
{
    const dump *d = w->d;
    uint32_t lock;
    uint32_t number = deadlock_number_of(&d->tables, row->who);
    size_t index = d->deadlocks->count;
    while (index > 0 && d->deadlocks->all[index - 1].number != number) {
        index--;
    }
    int64_t stood_ns = d->has_ages && row->has_stack ? stood_ns_of(d, row) : -1;
    put_number(w, row->has_stack ? (int64_t)row->stack : -1);
    put_number(w, row->request);
    put_number(w, row->lock != 0 && id_memo_get(&w->lock_indexes, row->lock, &lock) ? (int64_t)lock
                                                                                    : -1);
    put_number(w, (int64_t)index);
    put_number(w, stood_ns >= 0 ? stood_ns / NS_PER_MS : -1);
}

static void put_threads(writer *w)
{
    for (size_t i = 0; i < BUFFER_COUNT(w->d->threads, dumped_row); i++) {
        const dumped_row *row = &BUFFER_ITEMS(w->d->threads, dumped_row)[i];
        const sampled_thread *t = party_thread(&w->d->tables, row->who);
        open_list(w);
        put_number(w, row->tid);
        put_number(w, (int64_t)t->labels.ident);
        put_string(w, kept_text(w->d, row->name));
        put_string(w, state_name(t->activity.state));
        put_number(w, (int64_t)row->task_id);
        put_place(w, row);
        close_list(w);
    }
}

static void put_tasks(writer *w)
{
    static const char *const kinds[TASK_KINDS] = {
        [KIND_ASYNCIO] = "asyncio", [KIND_TRIO] = "trio", [KIND_GREENLET] = "greenlet"};
    for (size_t i = 0; i < BUFFER_COUNT(w->d->tasks, dumped_row); i++) {
        const dumped_row *row = &BUFFER_ITEMS(w->d->tasks, dumped_row)[i];
        open_list(w);
        put_number(w, (int64_t)row->task_id);
        put_string(w, kept_text(w->d, row->name));
        put_string(w, text_of(kinds[ref_kind(row->who.task) % TASK_KINDS]));
        put_number(w, row->tid);
        put_number(w, (int64_t)row->parent_id);
        put_place(w, row);
        close_list(w);
    }
}

static void index_rows(writer *w, const buffer *rows)
{
    for (size_t i = 0; i < BUFFER_COUNT(*rows, dumped_row); i++) {
        dumped_row *row = &BUFFER_ITEMS(*rows, dumped_row)[i];
        w->is_ok &= addr_map_put(&w->rows, party_key(row->who), row);
    }
}

bool dump_as_json(const dump *d, buffer *out)
{
    static const struct {
        const char *key;
        void (*put_items)(writer *w);
    } lists[] = {{"frames", put_frames},       {"stacks", put_stacks},   {"requests", put_requests},
                 {"locks", put_locks}, /* before the rows that refer to them */
                 {"deadlocks", put_deadlocks}, {"threads", put_threads}, {"tasks", put_tasks}};
    writer w = {.d = d, .out = out, .is_ok = true};
    if (d->tables.waits->locks.count + d->deadlocks->count > 0) {
        index_rows(&w, &d->threads);
        index_rows(&w, &d->tasks);
    }
    put(&w, TEXT("{"));
    put_key(&w, "pid");
    put_number(&w, process_id());
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        put_key(&w, lists[i].key);
        open_list(&w);
        lists[i].put_items(&w);
        close_list(&w);
    }
    put_key(&w, "unread");
    put_number(&w, (int64_t)d->unread);
    put(&w, TEXT("}"));
    addr_map_free(&w.lock_indexes);
    addr_map_free(&w.rows);
    return w.is_ok;
}
