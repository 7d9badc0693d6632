#include "sampler/task_pages.h"

#include "base/private_heap.h"

enum {
    PAGE = 4096
};

sampled_task *task_pages_find(const task_pages *set, task_ref task, task_page **page)
{
    *page = addr_map_get(&set->by_number, task / PAGE);
    for (size_t i = 0; *page != NULL && i < (*page)->count; i++) {
        if (ref_address((*page)->tasks[i].ref) == ref_address(task)) {
            return &(*page)->tasks[i];
        }
    }
    return NULL;
}

static task_page *add_page(task_pages *set, uintptr_t number)
{
    task_page *page = private_malloc(sizeof *page);
    if (page == NULL || !buffer_reserve(&set->pages, sizeof(task_page *)) ||
        !addr_map_put(&set->by_number, number, page)) {
        private_free(page);
        return NULL;
    }
    *page = (task_page){.number = number};
    buffer_append(&set->pages, (const void *)&page, sizeof(task_page *));
    return page;
}

bool task_pages_add(task_pages *set, const sampled_task *task, moment seen_at)
{
    task_page *page = addr_map_get(&set->by_number, task->ref / PAGE);
    page = page != NULL ? page : add_page(set, task->ref / PAGE);
    if (page == NULL) {
        return false;
    }
    if (page->count == page->capacity) {
        uint16_t capacity = (uint16_t)(page->capacity + (page->capacity / 2) + 1);
        sampled_task *tasks = private_realloc(page->tasks, capacity * sizeof *tasks);
        if (tasks == NULL) {
            return false;
        }
        page->tasks = tasks;
        page->capacity = capacity;
    }
    if (page->count == 0) {
        page->seen_at = page->frames_seen_at = seen_at;
    }
    page->may_have_triggers |= task->trigger != 0;
    page->has_greenlets |= ref_kind(task->ref) == KIND_GREENLET;
    page->lacks_checksums |= ref_kind(task->ref) == KIND_GREENLET && task->frames_checksum == 0;
    page->joined_at_ns = seen_at.ns;
    page->tasks[page->count++] = *task;
    page->has_moved = true;
    page->noted_at = page->count == 1 || (int32_t)(task->noted_at - page->noted_at) > 0
                         ? task->noted_at
                         : page->noted_at;
    page->start = page->checksum = 0;
    set->task_count++;
    return true;
}

void task_pages_remove(task_pages *set, task_page *page, sampled_task *task)
{
    *task = page->tasks[--page->count];
    page->start = page->checksum = 0;
    set->task_count--;
}

static void free_page(task_page *page)
{
    private_free(page->tasks);
    private_free(page);
}

void task_pages_trim(task_pages *set)
{
    task_page **pages = pages_of(set);
    size_t kept = 0;
    for (size_t i = 0; i < page_count(set); i++) {
        if (pages[i]->count > 0) {
            pages[kept++] = pages[i];
            continue;
        }
        addr_map_remove(&set->by_number, pages[i]->number);
        free_page(pages[i]);
    }
    set->pages.size = kept * sizeof(task_page *);
}

void task_pages_free(task_pages *set)
{
    for (size_t i = 0; i < page_count(set); i++) {
        free_page(pages_of(set)[i]);
    }
    buffer_free(&set->pages);
    addr_map_free(&set->by_number);
}
