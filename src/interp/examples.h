/* examples.h: looks things up in the dictionary of example objects from which a library's layout is
 * learnt. All of it needs the GIL. A failure is remembered, and gives a harmless value. */
#pragma once

#include "interp/objects.h"

typedef struct {
    struct _object *dict;
    const char *missing; /* the first thing that was not found */
} examples;

/* Returns `condition`. */
static inline bool expect(examples *from, bool condition, const char *what)
{
    if (!condition && from->missing == NULL) {
        from->missing = what;
    }
    return condition;
}

/* A borrowed reference, or None. */
struct _object *example(examples *from, const char *name);

/* The size of an example that is a list of at most `max` items, or else 0. */
size_t example_count(examples *from, const char *name, size_t max);
struct _object *example_item(examples *from, const char *name, size_t index);

/* Takes a reference for good, and returns the address; 0 for None. */
uintptr_t retain(struct _object *object);

/* From a pair of a class and the name of an attribute of its instances. */
object_member member_of(examples *from, struct _object *pair);

/* The offset, for an example that is such a pair and names one of the class's __slots__. */
size_t slot_of(examples *from, const char *name);
