/* user_labels.c: labels(), and the immutable object that holds an application's labels. */
#include "binding/binding.h"

#include "base/hash.h"
#include "capture/labels.h"
#include "interp/current_thread.h"

/* A labels_record follows. In a set of changes, an empty value removes its key. */
typedef struct {
    PyObject_VAR_HEAD
    bool removes;
} Labels;

typedef struct {
    size_t count;
    size_t size;
    bool removes;
    char pairs[MAX_USER_LABELS * (LABEL_KEY_BYTES + LABEL_VALUE_BYTES + 2)];
} draft;

PyTypeObject LabelsType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Labels",
    .tp_basicsize = sizeof(Labels) + sizeof(labels_record),
    .tp_itemsize = 1,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

static labels_record *record_of(PyObject *labels)
{
    return (labels_record *)((Labels *)labels + 1);
}

static text pairs_of(PyObject *labels)
{
    return (text){record_of(labels)->pairs, record_of(labels)->size};
}

static bool has_key(text pairs, text wanted)
{
    text key;
    text value;
    while (labels_take_pair(&pairs, &key, &value)) {
        if (text_equal(key, wanted)) {
            return true;
        }
    }
    return false;
}

static void draft_clear(draft *d)
{
    d->count = d->size = 0;
    d->removes = false;
}

static bool draft_add(draft *d, text key, text value)
{
    if (d->count++ == MAX_USER_LABELS) {
        PyErr_Format(PyExc_ValueError, "at most %d labels may be set at once", MAX_USER_LABELS);
        return false;
    }
    const text parts[] = {key, value};
    for (size_t i = 0; i < 2; i++) {
        memcpy(d->pairs + d->size, parts[i].bytes, parts[i].size);
        d->size += parts[i].size;
        d->pairs[d->size++] = '\0';
    }
    d->removes |= value.size == 0;
    return true;
}

static PyObject *draft_finish(const draft *d)
{
    Labels *labels = PyObject_NewVar(Labels, &LabelsType, (Py_ssize_t)d->size);
    if (labels != NULL) {
        labels->removes = d->removes;
        labels_record *record = record_of((PyObject *)labels);
        record->size = d->size;
        record->hash = hash_bytes(d->pairs, d->size);
        memcpy(record->pairs, d->pairs, d->size);
    }
    return (PyObject *)labels;
}

/* A key that is already in the draft keeps its value. */
static bool add_argument(draft *d, PyObject *key_object, PyObject *value_object)
{
    if (!PyUnicode_Check(key_object)) {
        PyErr_Format(PyExc_TypeError, "a label's key must be a str, not %.100s",
                     Py_TYPE(key_object)->tp_name);
        return false;
    }
    char key_bytes[2 * LABEL_KEY_BYTES];
    text key = {key_bytes, string_to_utf8(key_object, key_bytes, sizeof key_bytes)};
    if (key.size == 0 || key.size > LABEL_KEY_BYTES) {
        PyErr_Format(PyExc_ValueError, "a label's key must be 1 to %d bytes long, not %.140R",
                     LABEL_KEY_BYTES, key_object);
        return false;
    }
    if (label_key_is_reserved(key)) {
        PyErr_Format(PyExc_ValueError, "%R is one of the profiler's own labels", key_object);
        return false;
    }
    char value_bytes[LABEL_VALUE_BYTES];
    text value = {value_bytes, 0};
    if (value_object != Py_None) {
        PyObject *string = PyObject_Str(value_object);
        if (string == NULL) {
            return false;
        }
        value.size = string_to_utf8(string, value_bytes, sizeof value_bytes);
        Py_DECREF(string);
    }
    return has_key((text){d->pairs, d->size}, key) || draft_add(d, key, value);
}

static bool add_mapping(draft *d, PyObject *mapping)
{
    if (!PyDict_Check(mapping) && !PyObject_HasAttrString(mapping, "items")) {
        PyErr_Format(PyExc_TypeError, "labels() takes a mapping, not %.100s",
                     Py_TYPE(mapping)->tp_name);
        return false;
    }
    PyObject *items = PyMapping_Items(mapping);
    bool ok = items != NULL;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++) {
        PyObject *pair = PySequence_Tuple(PyList_GET_ITEM(items, i)); /* keeps both alive */
        PyObject *key;
        PyObject *value;
        ok = pair != NULL && PyArg_UnpackTuple(pair, "an item", 2, 2, &key, &value) &&
             add_argument(d, key, value);
        Py_XDECREF(pair);
    }
    Py_XDECREF(items);
    return ok;
}

static void announce(void)
{
    static context_slot slot;
    context_announce_labels(
        context_slot_describe(&slot, LABELS_VARIABLE, &LabelsType, sizeof(Labels)));
}

PyObject *labels(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                 PyObject *names)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, announce);
    if (count > 1) {
        return PyErr_Format(PyExc_TypeError,
                            "labels() takes one mapping, but %zd arguments were given", count);
    }
    draft d;
    draft_clear(&d);
    for (Py_ssize_t i = 0; names != NULL && i < PyTuple_GET_SIZE(names); i++) {
        if (!add_argument(&d, PyTuple_GET_ITEM(names, i), args[count + i])) {
            return NULL;
        }
    }
    if (count == 1 && args[0] != Py_None && !add_mapping(&d, args[0])) {
        return NULL;
    }
    PyObject *changes = draft_finish(&d);
    PyObject *scope = changes != NULL ? scope_of_labels(changes) : NULL;
    Py_XDECREF(changes);
    return scope;
}

static bool add_pairs(draft *d, text pairs, text except)
{
    text key;
    text value;
    while (labels_take_pair(&pairs, &key, &value)) {
        if (value.size > 0 && !has_key(except, key) && !draft_add(d, key, value)) {
            return false;
        }
    }
    return true;
}

PyObject *labels_changed_by(PyObject *changes)
{
    PyObject *current;
    if (PyContextVar_Get(context_variables[LABELS_VARIABLE], NULL, &current) < 0) {
        return NULL;
    }
    text outer = Py_IS_TYPE(current, &LabelsType) ? pairs_of(current) : TEXT("");
    PyObject *result = NULL;
    draft d;
    draft_clear(&d);
    if (outer.size == 0 && !((Labels *)changes)->removes) {
        result = Py_NewRef(changes);
    } else if (add_pairs(&d, outer, pairs_of(changes)) &&
               add_pairs(&d, pairs_of(changes), TEXT(""))) {
        result = draft_finish(&d);
    }
    Py_DECREF(current);
    return result;
}
