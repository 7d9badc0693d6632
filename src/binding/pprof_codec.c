/* pprof_codec.c: the module's functions that load and save pprof. _native.pyi describes them. */
#include "binding/binding.h"

#include "export/encode/protobuf.h"
#include "load/pprof_decoder.h"
#include "profile.pb-c.h"

static void raise_status(const pprof_decoder *decoder)
{
    static const char *const causes[] = {
        [PPROF_TRUNCATED] = "a field runs past the end of the data",
        [PPROF_LONG_NUMBER] = "a number is longer than 64 bits",
        [PPROF_FIELD_ZERO] = "a field has the number 0",
        [PPROF_UNKNOWN_WIRE_TYPE] = "a field has an unknown wire type",
        [PPROF_NOT_A_MESSAGE] = "a number stands where a message or a string belongs",
        [PPROF_NOT_A_NUMBER] = "a message or a string stands where a number belongs",
        [PPROF_TOO_MANY_ENTRIES] = "samples and table entries",
        [PPROF_TOO_MANY_FRAMES] = "frames in distinct stacks",
    };
    pprof_status status = decoder->status;
    if (status == PPROF_NO_MEMORY) {
        PyErr_NoMemory();
    } else if (status == PPROF_TOO_MANY_ENTRIES || status == PPROF_TOO_MANY_FRAMES) {
        uint32_t limit =
            status == PPROF_TOO_MANY_FRAMES ? decoder->max_frames : decoder->max_entries;
        PyObject *arguments = Py_BuildValue("Is", limit, causes[status]);
        if (arguments != NULL) {
            PyErr_SetObject(PyExc_OverflowError, arguments);
            Py_DECREF(arguments);
        }
    } else {
        PyErr_SetString(PyExc_ValueError, causes[status]);
    }
}

/* On failure, returns false with an exception set. */
static bool feed_all(pprof_decoder *decoder, PyObject *iterator)
{
    PyObject *chunk;
    while (decoder->status == PPROF_OK && !PyErr_Occurred() &&
           (chunk = PyIter_Next(iterator)) != NULL) {
        char *bytes;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(chunk, &bytes, &size) == 0) {
            pprof_decoder_feed(decoder, bytes, (size_t)size);
        }
        Py_DECREF(chunk);
    }
    if (!PyErr_Occurred() && pprof_decoder_finish(decoder) != PPROF_OK) {
        raise_status(decoder);
    }
    return !PyErr_Occurred();
}

/* Frees the buffer at once, so that only one column at a time exists twice. */
static PyObject *take_bytes(buffer *from)
{
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)from->bytes, (Py_ssize_t)from->size);
    buffer_free(from);
    return bytes;
}

/* Steals `item`, which may be NULL. Clears the list on failure. */
static void list_set(PyObject **list, size_t index, PyObject *item)
{
    if (item == NULL) {
        Py_CLEAR(*list);
    } else {
        PyList_SET_ITEM(*list, (Py_ssize_t)index, item);
    }
}

/* Steals `value`, which may be NULL. */
static bool dict_set(PyObject *dict, const char *key, PyObject *value)
{
    bool is_set = value != NULL && PyDict_SetItemString(dict, key, value) == 0;
    Py_XDECREF(value);
    return is_set;
}

static PyObject *take_keys(intern_table *table)
{
    PyObject *list = PyList_New(table->count);
    for (uint32_t id = 0; list != NULL && id < table->count; id++) {
        size_t size;
        const char *key = intern_table_key(table, id, &size);
        list_set(&list, id, PyBytes_FromStringAndSize(key, (Py_ssize_t)size));
    }
    intern_table_free(table);
    return list;
}

static PyObject *take_results(pprof_decoder *decoder)
{
    PyObject *columns = PyList_New(PPROF_COLUMNS);
    for (size_t i = 0; columns != NULL && i < PPROF_COLUMNS; i++) {
        list_set(&columns, i, take_bytes(&decoder->columns[i]));
    }
    PyObject *results = Py_BuildValue(
        "{sN sN s(nn)}", "columns", columns, "skipped", PyBool_FromLong(decoder->skipped),
        "value_counts", (Py_ssize_t)decoder->fewest_values, (Py_ssize_t)decoder->most_values);
    bool ok = results != NULL && dict_set(results, "line", take_bytes(&decoder->lines)) &&
              dict_set(results, "label", take_bytes(&decoder->labels.keys)) &&
              dict_set(results, "strings", take_keys(&decoder->strings)) &&
              dict_set(results, "stacks", take_keys(&decoder->stacks)) &&
              dict_set(results, "label_sets", take_keys(&decoder->label_sets));
    for (unsigned number = 0; ok && number < PPROF_TABLES; number++) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(&pprof__profile__descriptor, number);
        ok = field == NULL || dict_set(results, field->name, take_bytes(&decoder->tables[number]));
    }
    if (!ok) {
        Py_CLEAR(results);
    }
    return results;
}

PyObject *pprof_decode(PyObject *Py_UNUSED(module), PyObject *args)
{
    pprof_decoder decoder = {0};
    PyObject *chunks;
    if (!PyArg_ParseTuple(args, "O!sLII", &PyGen_Type, &chunks, &decoder.timestamp_label,
                          &decoder.timestamp_key, &decoder.max_entries, &decoder.max_frames)) {
        return NULL;
    }
    PyObject *results = feed_all(&decoder, chunks) ? take_results(&decoder) : NULL;
    pprof_decoder_free(&decoder);
    return results;
}

PyObject *pprof_field_number(PyObject *Py_UNUSED(module), PyObject *args)
{
    static const ProtobufCMessageDescriptor *const messages[] = {
        &pprof__profile__descriptor, &pprof__value_type__descriptor, &pprof__sample__descriptor,
        &pprof__label__descriptor,   &pprof__mapping__descriptor,    &pprof__location__descriptor,
        &pprof__line__descriptor,    &pprof__function__descriptor,   NULL};
    const char *message;
    const char *name;
    if (!PyArg_ParseTuple(args, "ss", &message, &name)) {
        return NULL;
    }
    for (size_t i = 0; messages[i] != NULL; i++) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(messages[i], name);
        if (field != NULL && strcmp(messages[i]->short_name, message) == 0) {
            return PyLong_FromUnsignedLong(field->id);
        }
    }
    return PyErr_Format(PyExc_KeyError, "%s.%s", message, name);
}

/* Samples are encoded here, as protobuf-c is several times slower. These are from profile.proto. */
enum {
    PROFILE_SAMPLE = 2,
    SAMPLE_LABEL_TAG = (3 << 3) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    SAMPLE_VALUE_TAG = (2 << 3) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    LABEL_KEY_TAG = 1 << 3,
    LABEL_NUM_TAG = 3 << 3,
};

/* Writes a field's tag, and then its number or its length. Returns the size. */
static size_t put_field(uint8_t *out, uint8_t tag, uint64_t number)
{
    out[0] = tag;
    return 1 + put_varint(out + 1, number);
}

/* A row holds the encoded stack, the encoded labels, the timestamp, and then the values. */
static bool write_sample(buffer *out, PyObject *row, uint64_t timestamp_key)
{
    char *parts[2];
    Py_ssize_t sizes[2];
    Py_ssize_t count = PyTuple_Check(row) ? PyTuple_GET_SIZE(row) : 0;
    if (count < 3 || count > PPROF_COLUMNS) {
        PyErr_Format(PyExc_ValueError, "over the limit of %d sample types", PPROF_MAX_TYPES);
        return false;
    }
    for (int i = 0; i < 2; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(row, i), &parts[i], &sizes[i]) < 0) {
            return false;
        }
    }
    uint8_t values[PPROF_MAX_TYPES * VARINT_BYTES];
    size_t values_size = 0;
    for (Py_ssize_t i = 3; i < count; i++) {
        uint64_t value = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(row, i));
        values_size += put_varint(values + values_size, value);
    }
    uint8_t middle[4 * VARINT_BYTES]; /* the timestamp's label, and the start of the values */
    size_t size = 0;
    uint64_t end = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(row, 2));
    if (end != 0) {
        size = 2; /* for the label's tag and length, which is under 128 */
        size += put_field(middle + size, LABEL_KEY_TAG, timestamp_key);
        size += put_field(middle + size, LABEL_NUM_TAG, end);
        put_field(middle, SAMPLE_LABEL_TAG, size - 2);
    }
    size += put_field(middle + size, SAMPLE_VALUE_TAG, values_size);

    size_t whole = (size_t)(sizes[0] + sizes[1]) + size + values_size;
    if (!protobuf_begin_field(out, PROFILE_SAMPLE, whole) ||
        !buffer_append(out, parts[0], (size_t)sizes[0]) ||
        !buffer_append(out, parts[1], (size_t)sizes[1]) || !buffer_append(out, middle, size) ||
        !buffer_append(out, values, values_size)) {
        PyErr_NoMemory();
    }
    return !PyErr_Occurred();
}

PyObject *pprof_encode_samples(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *rows;
    unsigned long long timestamp_key;
    if (!PyArg_ParseTuple(args, "O!K", &PyTuple_Type, &rows, &timestamp_key)) {
        return NULL;
    }
    buffer out = {0};
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rows); i++) {
        if (!write_sample(&out, PyTuple_GET_ITEM(rows, i), timestamp_key)) {
            buffer_free(&out);
            return NULL;
        }
    }
    return take_bytes(&out);
}
