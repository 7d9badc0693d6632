#include "interp/cpython.h"

#include "interp/contexts.h"

#include <stdatomic.h>

/* The variables are in a hash trie (HAMT). A bitmap node has a bitmap of its used slots, then a key
 * and a value for each; a NULL key means that the value is a child node. An array node has 32
 * children. A collision node holds variables with the same hash, and has that in place of a
 * bitmap. */
enum {
    BITS_PER_LEVEL = 5,
    BITMAP_OFFSET = sizeof(PyVarObject),
    PAIRS_OFFSET = BITMAP_OFFSET + WORD_BYTES,
    CHILDREN_OFFSET = sizeof(PyObject),
    NODE_AHEAD_BYTES = 256,
    MAX_COLLISIONS = 16,
};

static _Atomic uintptr_t bitmap_node_type;

static const PyContext *copy_context(snapshot *snap, uintptr_t context)
{
    const PyContext *copy = snapshot_get(snap, context, sizeof *copy, 0);
    return copy != NULL && copy->ob_base.ob_type == &PyContext_Type ? copy : NULL;
}

static uintptr_t find_in_collision_node(snapshot *snap, uintptr_t node, uintptr_t variable)
{
    size_t pairs = snapshot_word(snap, node, offsetof(PyVarObject, ob_size)) / 2;
    for (size_t i = 0; i < pairs && i < MAX_COLLISIONS; i++) {
        size_t pair = PAIRS_OFFSET + (i * 2 * WORD_BYTES);
        if (snapshot_word(snap, node, pair) == variable) {
            return snapshot_word(snap, node, pair + WORD_BYTES);
        }
    }
    return 0;
}

uintptr_t context_value(snapshot *snap, uintptr_t context, dict_key variable)
{
    uintptr_t tree = bitmap_node_type != 0 ? context_tree(snap, context) : 0;
    uintptr_t node = snapshot_word(snap, tree, offsetof(PyHamtObject, h_root));
    uint32_t hash = (uint32_t)variable.hash ^ (uint32_t)(variable.hash >> 32);
    hash -= hash == UINT32_MAX;
    for (unsigned shift = 0; shift < 32 + BITS_PER_LEVEL; shift += BITS_PER_LEVEL) {
        const PyObject *head = snapshot_get(snap, node, PAIRS_OFFSET, NODE_AHEAD_BYTES);
        if (head == NULL) {
            break;
        }
        size_t index = ((uint64_t)hash >> shift) % (1U << BITS_PER_LEVEL);
        if (ADDRESS(head->ob_type) != bitmap_node_type) {
            if (snapshot_word(snap, ADDRESS(head->ob_type), offsetof(PyTypeObject, tp_itemsize))) {
                return find_in_collision_node(snap, node, variable.address);
            }
            node = snapshot_word(snap, node, CHILDREN_OFFSET + (index * WORD_BYTES));
            continue;
        }
        uint32_t bitmap = (uint32_t)word_at(head, BITMAP_OFFSET);
        if (!((bitmap >> index) & 1)) {
            break;
        }
        size_t pairs_before = (size_t)__builtin_popcount(bitmap & ((1U << index) - 1));
        size_t pair = PAIRS_OFFSET + (pairs_before * 2 * WORD_BYTES);
        uintptr_t value = snapshot_word(snap, node, pair + WORD_BYTES);
        uintptr_t key = snapshot_word(snap, node, pair);
        if (key != 0) {
            return key == variable.address ? value : 0;
        }
        node = value;
    }
    return 0;
}

uintptr_t context_tree(snapshot *snap, uintptr_t context)
{
    const PyContext *copy = copy_context(snap, context);
    return copy != NULL ? ADDRESS(copy->ctx_vars) : 0;
}

bool context_had_tree(snapshot *snap, uintptr_t context, uintptr_t tree)
{
    return snapshot_word(snap, context + offsetof(PyContext, ctx_vars), 0) == tree;
}

bool context_has_tree(safe_reader *reader, uintptr_t context, uintptr_t tree)
{
    uintptr_t field = context + offsetof(PyContext, ctx_vars);
    uintptr_t now = 0;
    return safe_read_words(reader, &field, 1, &now) == 1 && now == tree;
}

bool contexts_can_be_set(void)
{
#if PY_AT_LEAST(12)
    return true;
#else
    return !PyInterpreterState_Get()->gc.collecting;
#endif
}

bool contexts_learn(snapshot *snap, PyObject *variable)
{
    PyObject *context = PyContext_New();
    if (context == NULL || PyContext_Enter(context) != 0) {
        Py_XDECREF(context);
        PyErr_Clear();
        return false;
    }
    Py_XDECREF(PyContextVar_Set(variable, Py_True));
    PyContext_Exit(context);
    PyErr_Clear();
    uintptr_t tree = snapshot_word(snap, ADDRESS(context), offsetof(PyContext, ctx_vars));
    uintptr_t root = snapshot_word(snap, tree, offsetof(PyHamtObject, h_root));
    bitmap_node_type = snapshot_word(snap, root, offsetof(PyObject, ob_type));
    dict_key key = {ADDRESS(variable), (uint64_t)PyObject_Hash(variable)};
    bool found = context_value(snap, ADDRESS(context), key) == ADDRESS(Py_True);
    Py_DECREF(context);
    bitmap_node_type = found ? bitmap_node_type : 0;
    return found;
}

size_t contexts_entered(snapshot *snap, uintptr_t context, uintptr_t entered[MAX_CONTEXT_DEPTH])
{
    size_t count = 0;
    for (const PyContext *copy; count < MAX_CONTEXT_DEPTH &&
                                (copy = copy_context(snap, context)) != NULL && copy->ctx_entered;
         context = ADDRESS(copy->ctx_prev)) {
        entered[count++] = context;
    }
    return count;
}
