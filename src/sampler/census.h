/* census.h: what a running sampler knows, and a new one could not find out: which greenlets exist,
 * and how long each thread and task has stood where it is.
 *
 * Ownership: the caller owns it. It refers to nothing of the sampler that it was taken from.
 * Threads:   it is taken on that sampler's thread, and may then be read and freed on any.
 * Fork:      the child abandons it.
 * Limits:    16 bytes for each thread and task. Taking it reads no memory of the interpreter's.
 */
#pragma once

typedef struct census census;

void census_free(census *known); /* accepts NULL */
