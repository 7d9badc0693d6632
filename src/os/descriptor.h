/* descriptor.h: a few open descriptors, remembered with what they refer to.
 *
 * An application that daemonises closes every descriptor, and the numbers are soon its own again.
 * A number alone therefore does not prove that a descriptor is still ours.
 *
 * Ownership: the caller owns the set; all zeros is an empty one.
 * Threads:   one thread at a time. The application can still close a descriptor between our check
 *            and our use of it: nothing prevents that.
 * Fork:      the child may call _close_all() whatever the parent was doing. It is
 *            async-signal-safe.
 * Limits:    DESCRIPTOR_SET_SIZE members.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

enum {
    DESCRIPTOR_SET_SIZE = 8
};

typedef struct {
    _Atomic bool in_use; /* set last and cleared first */
    int fd;
    dev_t device;
    ino_t inode;
    bool is_marked;
} known_descriptor;

typedef struct {
    known_descriptor members[DESCRIPTOR_SET_SIZE];
} descriptor_set;

/* Moves a new descriptor off 0, 1 and 2, where it would receive the output of an application that
 * has closed its standard streams. Returns the one to use, or -1 with errno set. Accepts -1. */
int descriptor_above_stdio(int fd);

void stderr_write_if_room(const char *bytes, size_t size); /* never blocks */

/* Gives the calling thread, one of ours, an empty table of its own. What it opens then can neither
 * take a number that the application expects nor be closed under it. Not every kernel can. */
void descriptors_make_private(void);

bool descriptor_remember(known_descriptor *known, int fd); /* false if `fd` is not open */
bool descriptor_is_ours(const known_descriptor *known);    /* one that is in use */
void descriptor_close(known_descriptor *known);            /* as _set_close() does */

bool descriptor_set_add(descriptor_set *set, int fd); /* false if full, or if `fd` is not open */
bool descriptor_set_intact(const descriptor_set *set);

/* Both forget, and close only what is still ours. */
void descriptor_set_close(descriptor_set *set, int fd);
void descriptor_set_close_all(descriptor_set *set);

void descriptor_set_forget_all(descriptor_set *set);
