#include "sampler/wait_table.h"

#include "base/private_heap.h"
#include "profile/keys.h"

enum {
    MAX_OTHER_WAITS = 1024
};

contended_lock *wait_table_enter(wait_table *table, const blocking_wait *wait, text name)
{
    contended_lock *lock = addr_map_get(&table->locks, wait->object);
    if (lock == NULL) {
        lock = table->locks.count < MAX_CONTENDED_LOCKS ? private_calloc(1, sizeof *lock) : NULL;
        if (lock == NULL || !addr_map_put(&table->locks, wait->object, lock)) {
            private_free(lock);
            table->overflows++;
            return NULL;
        }
    }
    lock->wait = *wait;
    lock->name_size = name.size;
    memcpy(lock->name, name.bytes, name.size);
    return lock;
}

void wait_table_remove(wait_table *table, contended_lock *lock)
{
    addr_map_remove(&table->locks, lock->wait.object);
    private_free(lock);
}

static void add_key(addr_map *set, uint64_t key)
{
    if (set->count < MAX_OTHER_WAITS) {
        addr_map_put(set, key, set);
    }
}

void wait_table_note_task(wait_table *table, task_ref task, const blocking_wait *wait, text name,
                          bool is_in_cycle)
{
    if (is_in_cycle) {
        add_key(&table->await_cycles, task);
    }
    contended_lock *lock = is_contention(wait) ? wait_table_enter(table, wait, name) : NULL;
    for (size_t i = 0; lock != NULL && i < TASK_WAITERS_KEPT; i++) {
        if (lock->task_waiters[i] == task) {
            return;
        }
    }
    if (lock != NULL) {
        lock->task_waiters[lock->tasks_seen++ % TASK_WAITERS_KEPT] = task;
    }
}

void wait_table_note_joiner(wait_table *table, uintptr_t thread)
{
    add_key(&table->joiners, thread);
}

size_t wait_table_keys(const addr_map *map, uint64_t *keys, size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < map->capacity && count < map->count && count < most; i++) {
        if (map->slots[i].key != 0) {
            keys[count++] = map->slots[i].key;
        }
    }
    return count;
}

void wait_table_free(wait_table *table)
{
    uint64_t locks[MAX_CONTENDED_LOCKS];
    for (size_t i = wait_table_keys(&table->locks, locks, MAX_CONTENDED_LOCKS); i > 0; i--) {
        private_free(addr_map_get(&table->locks, locks[i - 1]));
    }
    addr_map_free(&table->locks);
    addr_map_free(&table->joiners);
    addr_map_free(&table->await_cycles);
    addr_map_free(&table->deadlocked);
    addr_map_free(&table->parked_at);
    lock_reader_free(&table->reader);
}

labels_id labels_with_lock(window *win, labels_id labels, text name)
{
    return window_labels(win, labels, &(label){.key = TEXT(LABEL_LOCK_NAME), .string = name}, 1);
}

labels_id labels_with_deadlock(window *win, labels_id labels, uint32_t number)
{
    return window_labels(win, labels, &(label){.key = TEXT(LABEL_DEADLOCK), .number = number},
                         number != 0);
}
