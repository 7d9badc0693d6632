/* deadlock_text.h: puts a deadlock into words. Both calls read its members again. */
#pragma once

#include "sampler/wait_graph.h"

enum {
    PHRASE_BYTES = 256
};

typedef struct {
    party who;
    char phrase[PHRASE_BYTES]; /* what it waits for; ends in NUL */
} deadlock_member;

/* Such as `waits for Pool._lock, held by thread "writer"`. False if a party could not be read. */
bool deadlock_phrase(const wait_graph *graph, size_t index, char out[PHRASE_BYTES]);

/* Unless a sampler of this process has already said one whose members wait at the same lines. */
void deadlock_say_once(const sampler_tables *tables, const deadlock_member *members, size_t count);
