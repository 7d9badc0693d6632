/* pprof_samples.c: the part of loading and saving a Profile that runs for each sample. */
#include "binding/binding.h"

#include "base/varint.h"
#include "load/pprof_columns.h"

static void raise_status(const pprof_columns *reader, pprof_status status)
{
    static const char *const causes[] = {
        [PPROF_CUT] = "a field runs past the end of the data",
        [PPROF_LONG_NUMBER] = "a number is longer than 64 bits",
        [PPROF_FIELD_ZERO] = "a field has the number 0",
        [PPROF_UNKNOWN_WIRE_TYPE] = "a field has an unknown wire type",
        [PPROF_NOT_A_MESSAGE] = "a number stands where a message or a string belongs",
        [PPROF_NOT_A_NUMBER] = "a message or a string stands where a number belongs",
    };
    if (status == PPROF_NO_MEMORY) {
        PyErr_NoMemory();
    } else if (status == PPROF_VALUE_COUNT) {
        PyErr_Format(PyExc_ValueError, "a sample has %zu values for %zu sample types",
                     reader->values_seen, reader->types);
    } else if (status == PPROF_TOO_MANY_ENTRIES || status == PPROF_TOO_MANY_FRAMES) {
        PyErr_SetString(PyExc_OverflowError,
                        status == PPROF_TOO_MANY_FRAMES ? "frames" : "entries");
    } else {
        PyErr_SetString(PyExc_ValueError, causes[status]);
    }
}

/* False with an exception. */
static bool feed_all(pprof_columns *reader, PyObject *chunks)
{
    PyObject *iterator = PyObject_GetIter(chunks);
    if (iterator == NULL) {
        return false;
    }
    pprof_status status = PPROF_OK;
    while (status == PPROF_OK && !PyErr_Occurred()) {
        PyObject *chunk = PyIter_Next(iterator);
        if (chunk == NULL) {
            break;
        }
        char *bytes;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(chunk, &bytes, &size) == 0) {
            status = pprof_columns_feed(reader, bytes, (size_t)size);
        }
        Py_DECREF(chunk);
    }
    Py_DECREF(iterator);
    if (PyErr_Occurred()) {
        return false;
    }
    status = status == PPROF_OK ? pprof_columns_end(reader) : status;
    if (status != PPROF_OK) {
        raise_status(reader, status);
    }
    return status == PPROF_OK;
}

/* Frees the buffer at once, so that the columns never all exist twice. */
static PyObject *take_bytes(buffer *from)
{
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)from->bytes, (Py_ssize_t)from->size);
    buffer_free(from);
    return bytes;
}

/* Steals `item`, which may be NULL. Clears the list on failure. */
static void put(PyObject **list, size_t index, PyObject *item)
{
    if (item == NULL) {
        Py_CLEAR(*list);
    } else {
        PyList_SET_ITEM(*list, (Py_ssize_t)index, item);
    }
}

static PyObject *take_keys(intern_table *table)
{
    PyObject *list = PyList_New(table->count);
    for (uint32_t id = 0; list != NULL && id < table->count; id++) {
        size_t size;
        const char *key = intern_table_key(table, id, &size);
        put(&list, id, PyBytes_FromStringAndSize(key, (Py_ssize_t)size));
    }
    intern_table_free(table);
    return list;
}

static PyObject *take_results(pprof_columns *reader)
{
    buffer *first[] = {&reader->stack_ids, &reader->label_ids, &reader->ends};
    size_t count = sizeof first / sizeof(buffer *);
    PyObject *columns = PyList_New((Py_ssize_t)(count + reader->types));
    for (size_t i = 0; columns != NULL && i < count + reader->types; i++) {
        put(&columns, i, take_bytes(i < count ? first[i] : &reader->values[i - count]));
    }
    PyObject *stacks = columns != NULL ? take_keys(&reader->stacks) : NULL;
    PyObject *sets = stacks != NULL ? take_keys(&reader->label_sets) : NULL;
    PyObject *all_labels = sets != NULL ? take_bytes(&reader->labels.keys) : NULL;
    PyObject *rest = all_labels != NULL ? take_bytes(&reader->rest) : NULL;
    Py_ssize_t types = reader->skipped ? 0 : (Py_ssize_t)reader->types;
    return Py_BuildValue("Nn(NNNN)", rest, types, columns, stacks, sets, all_labels);
}

PyObject *pprof_read_samples(PyObject *Py_UNUSED(module), PyObject *args)
{
    pprof_columns reader = {0};
    PyObject *chunks;
    Py_ssize_t types;
    unsigned long long timestamp_key;
    if (!PyArg_ParseTuple(args, "OnKII", &chunks, &types, &timestamp_key, &reader.max_entries,
                          &reader.max_frames)) {
        return NULL;
    }
    if (types < 0 || types > PPROF_MAX_TYPES) {
        return PyErr_Format(PyExc_ValueError, "cannot read %zd sample types", types);
    }
    reader.types = (size_t)types;
    reader.timestamp_key = timestamp_key;
    PyObject *results = feed_all(&reader, chunks) ? take_results(&reader) : NULL;
    pprof_columns_free(&reader);
    return results;
}

/* Starts a field of `size` bytes. */
static size_t put_heading(uint8_t *out, uint8_t number, size_t size)
{
    out[0] = (uint8_t)(number << 3 | 2);
    return 1 + put_varint(out + 1, size);
}

/* A row is the encoded stack, the encoded labels, the timestamp, and then the values. */
static bool write_sample(buffer *out, PyObject *row, uint64_t timestamp_key)
{
    char *parts[2];
    Py_ssize_t sizes[2];
    Py_ssize_t count = PyTuple_Check(row) ? PyTuple_GET_SIZE(row) : 0;
    if (count < 3 || count > 3 + PPROF_MAX_TYPES) {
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
    uint64_t end = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(row, 2));

    /* The timestamp's label, then the heading of the values. */
    uint8_t middle[4 * VARINT_BYTES];
    size_t size = 0;
    if (end != 0) {
        size = 2; /* the heading: the label is under 128 bytes */
        middle[size++] = 1 << 3;
        size += put_varint(middle + size, timestamp_key);
        middle[size++] = 3 << 3;
        size += put_varint(middle + size, end);
        put_heading(middle, 3, size - 2);
    }
    size += put_heading(middle + size, 2, values_size);

    uint8_t heading[1 + VARINT_BYTES];
    size_t whole = (size_t)(sizes[0] + sizes[1]) + size + values_size;
    if (!buffer_append(out, heading, put_heading(heading, 2, whole)) ||
        !buffer_append(out, parts[0], (size_t)sizes[0]) ||
        !buffer_append(out, parts[1], (size_t)sizes[1]) || !buffer_append(out, middle, size) ||
        !buffer_append(out, values, values_size)) {
        PyErr_NoMemory();
    }
    return !PyErr_Occurred();
}

PyObject *pprof_write_samples(PyObject *Py_UNUSED(module), PyObject *args)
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
