/* columns.c: the loops over a Profile's columns, which run once for each sample or frame. */
#include "binding/binding.h"

#include "base/intern_table.h"

#include <string.h>

/* Uses memcpy(), as a Python buffer need not be aligned. */
static uint32_t id_at(const Py_buffer *ids, size_t row)
{
    uint32_t id;
    memcpy(&id, (const char *)ids->buf + row * sizeof id, sizeof id);
    return id;
}

static size_t rows_of(const Py_buffer *ids)
{
    return (size_t)ids->len / sizeof(uint32_t);
}

/* Checks the column's length, and that every id is under `count`. If not, sets an exception. */
static bool check_ids(const Py_buffer *ids, Py_ssize_t count, const Py_buffer *column, size_t width)
{
    bool fits = count >= 0 && (size_t)column->len == rows_of(ids) * width;
    for (size_t row = 0; fits && row < rows_of(ids); row++) {
        fits = id_at(ids, row) < (size_t)count;
    }
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the columns do not fit together");
    }
    return fits;
}

/* A sum of 64-bit values can need more than 64 bits, and a total must never wrap. */
static PyObject *long_of(__int128 sum)
{
    return sum >= INT64_MIN && sum <= INT64_MAX
               ? PyLong_FromLongLong((long long)sum)
               : _PyLong_FromByteArray((unsigned char *)&sum, sizeof sum, PY_LITTLE_ENDIAN, true);
}

static PyObject *sums_of(const Py_buffer *ids, const Py_buffer *values, Py_ssize_t count)
{
    __int128 *sums = calloc((size_t)count + 1, sizeof *sums);
    if (sums == NULL) {
        return PyErr_NoMemory();
    }
    for (size_t row = 0; row < rows_of(ids); row++) {
        int64_t value;
        memcpy(&value, (const char *)values->buf + row * sizeof value, sizeof value);
        sums[id_at(ids, row)] += value;
    }
    PyObject *list = PyList_New(count);
    for (Py_ssize_t id = 0; list != NULL && id < count; id++) {
        PyObject *sum = long_of(sums[id]);
        if (sum == NULL) {
            Py_CLEAR(list);
        } else {
            PyList_SET_ITEM(list, id, sum);
        }
    }
    free(sums);
    return list;
}

PyObject *column_sums(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer ids;
    Py_buffer values;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "y*y*n", &ids, &values, &count)) {
        return NULL;
    }
    bool fits = check_ids(&ids, count, &values, sizeof(int64_t));
    PyObject *sums = fits ? sums_of(&ids, &values, count) : NULL;
    PyBuffer_Release(&ids);
    PyBuffer_Release(&values);
    return sums;
}

static PyObject *rows_passing(const Py_buffer *column, size_t width, const Py_buffer *ids,
                              const char *passed)
{
    size_t kept = 0;
    for (size_t row = 0; row < rows_of(ids); row++) {
        kept += passed[id_at(ids, row)] != 0;
    }
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(kept * width));
    /* Every row is copied and only some are kept, as a branch here could not be predicted. */
    for (size_t row = 0, at = 0; bytes != NULL && at < kept; row++) {
        char *to = PyBytes_AS_STRING(bytes) + at * width;
        const char *from = (const char *)column->buf + row * width;
        if (width == sizeof(int64_t)) {
            memcpy(to, from, sizeof(int64_t));
        } else {
            memcpy(to, from, sizeof(uint32_t));
        }
        at += passed[id_at(ids, row)] != 0;
    }
    return bytes;
}

PyObject *column_where(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer column;
    Py_buffer ids;
    PyObject *passed;
    if (!PyArg_ParseTuple(args, "y*y*S", &column, &ids, &passed)) {
        return NULL;
    }
    size_t width = column.len == ids.len ? sizeof(uint32_t) : sizeof(int64_t);
    bool fits = check_ids(&ids, PyBytes_GET_SIZE(passed), &column, width);
    PyObject *kept = fits ? rows_passing(&column, width, &ids, PyBytes_AS_STRING(passed)) : NULL;
    PyBuffer_Release(&column);
    PyBuffer_Release(&ids);
    return kept;
}

static PyObject *pairs_of(const Py_buffer *first, const Py_buffer *second)
{
    intern_table pairs = {0};
    PyObject *result = NULL;
    PyObject *numbers = PyBytes_FromStringAndSize(NULL, first->len);
    if (numbers == NULL) {
        return NULL;
    }
    for (size_t row = 0; row < rows_of(first); row++) {
        uint32_t pair[] = {id_at(first, row), id_at(second, row)};
        uint32_t number =
            intern_table_add(&pairs, pair, sizeof pair, (intern_cap){UINT32_MAX, UINT32_MAX});
        if (number == INTERN_FULL) {
            PyErr_NoMemory();
            goto done;
        }
        memcpy(PyBytes_AS_STRING(numbers) + row * sizeof number, &number, sizeof number);
    }
    const char *keys = pairs.count > 0 ? (const char *)pairs.keys.bytes : "";
    result = Py_BuildValue("Oy#", numbers, keys, (Py_ssize_t)pairs.keys.size);
done:
    Py_DECREF(numbers);
    intern_table_free(&pairs);
    return result;
}

PyObject *column_pairs(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer first;
    Py_buffer second;
    if (!PyArg_ParseTuple(args, "y*y*", &first, &second)) {
        return NULL;
    }
    bool fits = check_ids(&second, UINT32_MAX, &first, sizeof(uint32_t));
    PyObject *result = fits ? pairs_of(&first, &second) : NULL;
    PyBuffer_Release(&first);
    PyBuffer_Release(&second);
    return result;
}
