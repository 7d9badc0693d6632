/* lookups.h: for a hook that looks for what may be absent, and must not pay for an exception.
 *
 * Each needs the GIL, and gives NULL or a new reference. It leaves no exception set. */
#pragma once

struct _object;

struct _object *optional_attribute(struct _object *object, struct _object *name);
struct _object *optional_item(struct _object *dict, struct _object *key); /* accepts any object */
