/* user_labels.c: labels(), and the immutable object that holds an application's labels. */
#include "binding/job.h"

#include "base/hash.h"
#include "capture/labels.h"
#include "interp/objects.h"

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
} labels_builder;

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
    while (string_list_take_pair(&pairs, &key, &value)) {
        if (text_equal(key, wanted)) {
            return true;
        }
    }
    return false;
}

static void builder_clear(labels_builder *builder)
{
    builder->count = builder->size = 0;
    builder->removes = false;
}

static bool builder_add(labels_builder *builder, text key, text value)
{
    if (builder->count++ == MAX_USER_LABELS) {
        PyErr_Format(PyExc_ValueError, "at most %d labels may be set at once", MAX_USER_LABELS);
        return false;
    }
    const text parts[] = {key, value};
    for (size_t i = 0; i < 2; i++) {
        memcpy(builder->pairs + builder->size, parts[i].bytes, parts[i].size);
        builder->size += parts[i].size;
        builder->pairs[builder->size++] = '\0';
    }
    builder->removes |= value.size == 0;
    return true;
}

static PyObject *builder_finish(const labels_builder *builder)
{
    Labels *labels = PyObject_NewVar(Labels, &LabelsType, (Py_ssize_t)builder->size);
    if (labels != NULL) {
        labels->removes = builder->removes;
        labels_record *record = record_of((PyObject *)labels);
        record->size = builder->size;
        record->hash = hash_bytes(builder->pairs, builder->size);
        memcpy(record->pairs, builder->pairs, builder->size);
    }
    return (PyObject *)labels;
}

/* A key that is already in the builder keeps its value. */
static bool add_argument(labels_builder *builder, PyObject *key_object, PyObject *value_object)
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
    return has_key((text){builder->pairs, builder->size}, key) || builder_add(builder, key, value);
}

static bool add_mapping(labels_builder *builder, PyObject *mapping)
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
             add_argument(builder, key, value);
        Py_XDECREF(pair);
    }
    Py_XDECREF(items);
    return ok;
}

static void register_slot(void)
{
    context_variable_announce(LABELS_VARIABLE, &LabelsType, sizeof(Labels));
}

static void announce_variable(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_slot);
}

PyObject *labels(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                 PyObject *names)
{
    announce_variable();
    if (count > 1) {
        return PyErr_Format(PyExc_TypeError,
                            "labels() takes one mapping, but %zd arguments were given", count);
    }
    labels_builder builder;
    builder_clear(&builder);
    for (Py_ssize_t i = 0; names != NULL && i < PyTuple_GET_SIZE(names); i++) {
        if (!add_argument(&builder, PyTuple_GET_ITEM(names, i), args[count + i])) {
            return NULL;
        }
    }
    if (count == 1 && args[0] != Py_None && !add_mapping(&builder, args[0])) {
        return NULL;
    }
    PyObject *changes = builder_finish(&builder);
    PyObject *scope = changes != NULL ? scope_of_labels(changes) : NULL;
    Py_XDECREF(changes);
    return scope;
}

static bool add_pairs(labels_builder *builder, text pairs, text except)
{
    text key;
    text value;
    while (string_list_take_pair(&pairs, &key, &value)) {
        if (value.size > 0 && !has_key(except, key) && !builder_add(builder, key, value)) {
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
    labels_builder builder;
    builder_clear(&builder);
    if (outer.size == 0 && !((Labels *)changes)->removes) {
        result = Py_NewRef(changes);
    } else if (add_pairs(&builder, outer, pairs_of(changes)) &&
               add_pairs(&builder, pairs_of(changes), TEXT(""))) {
        result = builder_finish(&builder);
    }
    Py_DECREF(current);
    return result;
}

PyObject *labels_from_pairs(text pairs)
{
    /* Receivers refuse a whole profile for one string that is not UTF-8. */
    PyObject *decoded = PyUnicode_DecodeUTF8(pairs.bytes, (Py_ssize_t)pairs.size, NULL);
    if (decoded == NULL) {
        return NULL;
    }
    Py_DECREF(decoded);
    labels_builder builder;
    builder_clear(&builder);
    text key;
    text value;
    for (text rest = pairs; string_list_take_pair(&rest, &key, &value);) {
        bool is_valid = key.size <= LABEL_KEY_BYTES && value.size > 0 &&
                        value.size <= LABEL_VALUE_BYTES && !label_key_is_reserved(key) &&
                        !has_key((text){builder.pairs, builder.size}, key) &&
                        builder.count < MAX_USER_LABELS;
        if (!is_valid || !builder_add(&builder, key, value)) {
            return NULL;
        }
    }
    announce_variable();
    return builder.size == pairs.size ? builder_finish(&builder) : NULL;
}
