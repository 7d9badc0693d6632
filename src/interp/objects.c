#include "interp/cpython.h"

#include "interp/objects.h"

enum {
    MAX_TYPE_DEPTH = 16,
    MAX_DICT_PROBES = 32,
    MAX_DICT_LOG2_SIZE = 28,
    SMALL_KEYS_BYTES = 1024,
    MAX_SET_SLOTS_READ = 256,
    DEQUE_BLOCK_ITEMS = 64, /* after the link to the block on its left */
};

static const void *typed_copy(snapshot *snap, uintptr_t object, const void *type, size_t size)
{
    const PyObject *copy = snapshot_get(snap, object, size, 0);
    return copy != NULL && copy->ob_type == type ? copy : NULL;
}

uintptr_t object_type(snapshot *snap, uintptr_t object)
{
    const PyObject *copy = snapshot_get(snap, object, sizeof *copy, OBJECT_AHEAD_BYTES);
    return copy != NULL ? ADDRESS(copy->ob_type) : 0;
}

bool type_derives_from(snapshot *snap, uintptr_t type, uintptr_t base)
{
    for (int depth = 0; type != base && type != 0 && depth < MAX_TYPE_DEPTH; depth++) {
        type = snapshot_word(snap, type, offsetof(PyTypeObject, tp_base));
    }
    return type == base;
}

bool type_is_named(snapshot *snap, uintptr_t type, const char *name)
{
    uintptr_t own = snapshot_word(snap, type, offsetof(PyTypeObject, tp_name));
    size_t misalignment = own % WORD_BYTES;
    size_t size = strlen(name) + 1;
    const char *copy = snapshot_get(snap, own - misalignment, misalignment + size, 0);
    return copy != NULL && memcmp(copy + misalignment, name, size) == 0;
}

uintptr_t object_field(snapshot *snap, uintptr_t object, const void *type, size_t offset)
{
    const void *copy = typed_copy(snap, object, type, offset + WORD_BYTES);
    return copy != NULL ? word_at(copy, offset) : 0;
}

uintptr_t tuple_item(snapshot *snap, uintptr_t tuple, size_t index)
{
    size_t offset = offsetof(PyTupleObject, ob_item) + (index * WORD_BYTES);
    const PyVarObject *copy = typed_copy(snap, tuple, &PyTuple_Type, offset + WORD_BYTES);
    return copy != NULL && (size_t)copy->ob_size > index ? word_at(copy, offset) : 0;
}

/* A small keys object is copied whole, in one read. Of a large one, only the part needed is. */
static const char *keys_part(snapshot *snap, uintptr_t keys, size_t offset, size_t size)
{
    size_t start = offset + size <= SMALL_KEYS_BYTES ? 0 : offset / WORD_BYTES * WORD_BYTES;
    const char *copy = snapshot_get(snap, keys + start, offset - start + size, 0);
    return copy != NULL ? copy + (offset - start) : NULL;
}

static int32_t keys_index(const char *slot, size_t width)
{
    int16_t two;
    int32_t four;
    switch (width) {
    case sizeof two:
        memcpy(&two, slot, sizeof two);
        return two;
    case sizeof four:
        memcpy(&four, slot, sizeof four);
        return four;
    default:
        return (int8_t)*slot;
    }
}

/* `values` is where a split dictionary keeps its values, and 0 for a combined one. */
static object_slot keys_lookup(snapshot *snap, uintptr_t keys, uintptr_t values, dict_key key)
{
    const PyDictKeysObject *head = snapshot_get(snap, keys, sizeof *head, SMALL_KEYS_BYTES);
    if (head == NULL || head->dk_log2_size > MAX_DICT_LOG2_SIZE ||
        (unsigned)(head->dk_log2_index_bytes - head->dk_log2_size) > 2) {
        return (object_slot){0};
    }
    bool general = head->dk_kind == DICT_KEYS_GENERAL; /* entries are (hash, key, value) */
    size_t entry_bytes = general ? sizeof(PyDictKeyEntry) : sizeof(PyDictUnicodeEntry);
    size_t width = (size_t)1 << (head->dk_log2_index_bytes - head->dk_log2_size);
    size_t mask = ((size_t)1 << head->dk_log2_size) - 1;
    size_t indices = offsetof(PyDictKeysObject, dk_indices);
    size_t entries = indices + ((mask + 1) * width);

    size_t i = key.hash;
    size_t perturb = key.hash;
    for (int probe = 0; probe < MAX_DICT_PROBES; probe++, perturb >>= 5, i = i * 5 + perturb + 1) {
        const char *slot = keys_part(snap, keys, indices + ((i & mask) * width), width);
        int32_t index = slot != NULL ? keys_index(slot, width) : DKIX_EMPTY;
        if (index == DKIX_DUMMY) {
            continue;
        }
        const char *entry =
            index < 0 ? NULL : keys_part(snap, keys, entries + (index * entry_bytes), entry_bytes);
        if (entry == NULL) {
            return (object_slot){0};
        }
        size_t value_offset = entry_bytes - WORD_BYTES;
        if (key.address != 0 ? word_at(entry, value_offset - WORD_BYTES) == key.address
                             : general && word_at(entry, 0) == key.hash) {
            if (values == 0) {
                uintptr_t place = keys + entries + (index * entry_bytes) + value_offset;
                return (object_slot){place, word_at(entry, value_offset)};
            }
            uintptr_t place =
                values + offsetof(PyDictValues, values) + ((size_t)index * WORD_BYTES);
            return (object_slot){place, snapshot_word(snap, place, 0)};
        }
    }
    return (object_slot){0};
}

static object_slot dict_slot(snapshot *snap, uintptr_t dict, dict_key key)
{
    const PyDictObject *copy = typed_copy(snap, dict, &PyDict_Type, sizeof *copy);
    return copy != NULL ? keys_lookup(snap, ADDRESS(copy->ma_keys), ADDRESS(copy->ma_values), key)
                        : (object_slot){0};
}

uintptr_t dict_item(snapshot *snap, uintptr_t dict, dict_key key)
{
    return dict_slot(snap, dict, key).value;
}

/* An instance has either a dictionary, or only an array of values whose keys are in its type. */
static void find_managed_storage(snapshot *snap, uintptr_t object, const PyTypeObject *type,
                                 uintptr_t *dict, uintptr_t *values)
{
#if PY_AT_LEAST(13)
    *dict = snapshot_word(snap, object + MANAGED_DICT_OFFSET, 0);
    if (type->tp_flags & Py_TPFLAGS_INLINE_VALUES) {
        *values = object + (size_t)type->tp_basicsize;
    }
#elif PY_AT_LEAST(12)
    (void)type;
    uintptr_t either = snapshot_word(snap, object - (3 * (size_t)WORD_BYTES), 0);
    *(either & 1 ? values : dict) = either + (either & 1);
#else
    (void)type;
    *dict = snapshot_word(snap, object - (4 * (size_t)WORD_BYTES), WORD_BYTES);
    *values = snapshot_word(snap, object - (4 * (size_t)WORD_BYTES), 0);
#endif
}

object_slot object_attribute(snapshot *snap, uintptr_t object, dict_key key)
{
    uintptr_t type_address = object_type(snap, object);
    const PyTypeObject *type =
        snapshot_get(snap, type_address, sizeof *type, sizeof(PyHeapTypeObject));
    if (type == NULL) {
        return (object_slot){0};
    }
    uintptr_t dict = 0;
    uintptr_t values = 0;
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
        find_managed_storage(snap, object, type, &dict, &values);
    } else if (type->tp_dictoffset > 0 && type->tp_dictoffset < SMALL_KEYS_BYTES) {
        dict = snapshot_word(snap, object, (size_t)type->tp_dictoffset);
    }
    if (dict != 0 || values == 0) {
        return dict_slot(snap, dict, key);
    }
    uintptr_t keys = snapshot_word(snap, type_address, offsetof(PyHeapTypeObject, ht_cached_keys));
    return keys_lookup(snap, keys, values, key);
}

uintptr_t object_member_value(snapshot *snap, uintptr_t object, object_member member)
{
    uintptr_t value = member.slot != 0 ? snapshot_word(snap, object, member.slot)
                                       : object_attribute(snap, object, member.key).value;
    return value != ADDRESS(Py_None) ? value : 0;
}

uintptr_t cell_contents(snapshot *snap, uintptr_t object)
{
    return object_type(snap, object) == ADDRESS(&PyCell_Type)
               ? snapshot_word(snap, object, offsetof(PyCellObject, ob_ref))
               : object;
}

uintptr_t deque_first(snapshot *snap, uintptr_t deque)
{
    const PyVarObject *copy = snapshot_get(snap, deque, DEQUE_LEFT_INDEX + WORD_BYTES, 0);
    size_t index =
        copy != NULL && copy->ob_size > 0 ? word_at(copy, DEQUE_LEFT_INDEX) : DEQUE_BLOCK_ITEMS;
    return index < DEQUE_BLOCK_ITEMS
               ? snapshot_word(snap, word_at(copy, DEQUE_LEFT_BLOCK) + ((1 + index) * WORD_BYTES),
                               0)
               : 0;
}

size_t deque_last_items(snapshot *snap, uintptr_t deque, uintptr_t *items, size_t max)
{
    const PyVarObject *copy = snapshot_get(snap, deque, DEQUE_RIGHT_INDEX + WORD_BYTES, 0);
    if (copy == NULL || word_at(copy, DEQUE_RIGHT_INDEX) >= DEQUE_BLOCK_ITEMS) {
        return 0;
    }
    size_t wanted = (size_t)copy->ob_size < max ? (size_t)copy->ob_size : max;
    size_t count = 0;
    uintptr_t block = word_at(copy, DEQUE_RIGHT_BLOCK);
    for (size_t left = word_at(copy, DEQUE_RIGHT_INDEX) + 1; count < wanted;
         left = DEQUE_BLOCK_ITEMS) {
        const uintptr_t *words =
            snapshot_get(snap, block, (1 + DEQUE_BLOCK_ITEMS) * sizeof *words, 0);
        if (words == NULL) {
            break;
        }
        for (; left > 0 && count < wanted; left--) {
            items[count++] = words[left];
        }
        block = words[0];
    }
    return count;
}

static size_t list_members(snapshot *snap, const PyListObject *list, uintptr_t *members, size_t max,
                           size_t *total)
{
    *total = (size_t)list->ob_base.ob_size;
    if (*total <= max) {
        const void *items = snapshot_get(snap, ADDRESS(list->ob_item), *total * WORD_BYTES, 0);
        if (items != NULL) {
            memcpy(members, items, *total * WORD_BYTES);
        }
        return items != NULL ? *total : 0;
    }
    for (size_t i = 0; i < max; i++) { /* evenly spread, and ending with the last */
        size_t index = *total - 1 - ((*total - 1) / (max - 1) * (max - 1 - i));
        members[i] = snapshot_word(snap, ADDRESS(list->ob_item) + (index * WORD_BYTES), 0);
    }
    return max;
}

static size_t set_members(snapshot *snap, const PySetObject *set, uintptr_t *members, size_t max,
                          size_t *total)
{
    *total = (size_t)set->used;
    size_t slots =
        (size_t)set->mask < MAX_SET_SLOTS_READ ? (size_t)set->mask + 1 : MAX_SET_SLOTS_READ;
    const setentry *table = snapshot_get(snap, ADDRESS(set->table), slots * sizeof *table, 0);
    size_t count = 0;
    for (size_t i = 0; table != NULL && i < slots && count < max; i++) {
        if (table[i].key != NULL && table[i].hash != -1) {
            members[count++] = ADDRESS(table[i].key);
        }
    }
    return count;
}

size_t collection_members(snapshot *snap, uintptr_t collection, uintptr_t *members, size_t max,
                          size_t *total)
{
    *total = 0;
    if (object_type(snap, collection) == ADDRESS(&PySet_Type)) {
        const PySetObject *set = snapshot_get(snap, collection, END_OF(PySetObject, hash), 0);
        return set != NULL ? set_members(snap, set, members, max, total) : 0;
    }
    const PyListObject *list = typed_copy(snap, collection, &PyList_Type, sizeof *list);
    return list != NULL ? list_members(snap, list, members, max, total) : 0;
}

bool int_value(snapshot *snap, uintptr_t object, uint64_t *value)
{
    digit digits[2];
    size_t start = sizeof(PyVarObject);
    const char *copy = typed_copy(snap, object, &PyLong_Type, start + sizeof digits);
    if (copy == NULL) {
        return false;
    }
    size_t count = word_at(copy, sizeof(PyObject));
#if PY_AT_LEAST(12)
    count = (count & 3) == 2 ? SIZE_MAX : count >> 3; /* the low bits hold the sign */
#endif
    memcpy(digits, copy + start, sizeof digits);
    *value = (count > 0 ? digits[0] : 0) | (count > 1 ? (uint64_t)digits[1] << PyLong_SHIFT : 0);
    return count <= 2;
}

bool int_to_128_bits(PyObject *number, uint64_t *high, uint64_t *low)
{
    /* Read the digits directly: CPython's own conversion is slower, going a byte at a time. */
#if PY_AT_LEAST(12)
    const _PyLongValue *value = &((PyLongObject *)number)->long_value;
    size_t count = _PyLong_IsNegative((PyLongObject *)number)
                       ? SIZE_MAX
                       : (size_t)_PyLong_DigitCount((PyLongObject *)number);
#else
    const PyLongObject *value = (PyLongObject *)number;
    size_t count = (size_t)Py_SIZE(number);
#endif
    *high = *low = 0;
    for (size_t i = count; i > 0; i--) {
        if (count > (128 / PyLong_SHIFT) + 1 || *high >> (64 - PyLong_SHIFT) != 0) {
            return false;
        }
        *high = *high << PyLong_SHIFT | *low >> (64 - PyLong_SHIFT);
        *low = *low << PyLong_SHIFT | value->ob_digit[i - 1];
    }
    return true;
}

static size_t encode_character(uint32_t c, char *out)
{
    if (c == 0 || (c >= 0xD800 && c <= 0xDFFF) || c > 0x10FFFF) {
        c = 0xFFFD;
    }
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    size_t trailing = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    for (size_t i = trailing; i > 0; i--, c >>= 6) {
        out[i] = (char)(0x80 | (c & 0x3F));
    }
    out[0] = (char)(leads[trailing] | c);
    return trailing + 1;
}

static bool is_ascii_text(const uint8_t *characters, size_t length)
{
    bool is_plain = true;
    for (size_t i = 0; i < length; i++) {
        is_plain &= characters[i] != 0 && characters[i] < 0x80;
    }
    return is_plain;
}

/* Encodes `length` characters of `width` bytes each. Reads at most `capacity` of them. */
static size_t string_encode(const void *characters, size_t width, size_t length, char *out,
                            size_t capacity)
{
    if (width == 1 && length <= capacity && is_ascii_text(characters, length)) {
        memcpy(out, characters, length);
        return length;
    }
    const text ellipsis = TEXT("...");
    size_t size = 0;
    size_t cut = 0; /* the last boundary that leaves room for the ellipsis */
    for (size_t i = 0; i < length; i++) {
        char encoded[4] = {0};
        size_t more =
            size < capacity ? encode_character(PyUnicode_READ(width, characters, i), encoded) : 1;
        if (size + more > capacity) {
            memcpy(out + cut, ellipsis.bytes, ellipsis.size);
            return cut + ellipsis.size;
        }
        for (size_t k = 0; k < more; k++) {
            out[size++] = encoded[k];
        }
        cut = size + ellipsis.size <= capacity ? size : cut;
    }
    return size;
}

bool string_value(snapshot *snap, uintptr_t object, char *out, size_t capacity, size_t *size)
{
    const PyASCIIObject *head = snapshot_get(snap, object, sizeof *head, sizeof *head + 64);
    if (head == NULL ||
        !type_derives_from(snap, ADDRESS(head->ob_base.ob_type), ADDRESS(&PyUnicode_Type))) {
        return false;
    }
    size_t width = head->state.kind;
    if (head->length < 0 || (width != 1 && width != 2 && width != 4)) {
        return false;
    }
    size_t length = (size_t)head->length;
    size_t offset = head->state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    if (!head->state.compact) { /* an instance of a subclass keeps its characters elsewhere */
        object = snapshot_word(snap, object, offsetof(PyUnicodeObject, data));
        offset = 0;
    }
    size_t bytes = (length < capacity ? length : capacity) * width;
    const char *copy = snapshot_get(snap, object, offset + bytes, 0);
    if (copy == NULL) {
        return false;
    }
    *size = string_encode(copy + offset, width, length, out, capacity);
    return true;
}

uint64_t string_cached_hash(snapshot *snap, uintptr_t object)
{
    return snapshot_word(snap, object, offsetof(PyASCIIObject, hash));
}

size_t string_to_utf8(PyObject *string, char *out, size_t capacity)
{
    return string_encode(PyUnicode_DATA(string), PyUnicode_KIND(string),
                         (size_t)PyUnicode_GET_LENGTH(string), out, capacity);
}
