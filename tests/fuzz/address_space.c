#include "address_space.h"

#include <stdlib.h>
#include <string.h>

#define INPUT_ADDRESS ((uintptr_t)0x7000 << 40) /* plausible to a snapshot, but never mapped */

enum {
    WORD = 8,
    MAX_EDITS = 64,
    MAX_LANDMARKS = 256,
    MAX_PIECES = 4096,
    MAX_EXACT_COPIES = 1 << 16,
    MAX_EXACT_BYTES = 32 << 20,
};

typedef enum {
    SET_NUMBER,
    SET_LANDMARK,
    SET_TO_EARLIER_PIECE, /* which makes cycles, and objects of the wrong kind */
    SET_TO_INPUT,
    ADD,
    SET_BYTE,
    FAIL_READ,
    OPERATIONS,
} operation;

/* It names a word by the order in which the reader asks for memory. Unlike an address, that means
 * the same in the next run. */
typedef struct {
    uint16_t piece;
    uint8_t word;
    uint8_t operation; /* with the top bit, it spoils that one read, as a torn one would be */
    int32_t operand;
} edit;

static uintptr_t landmarks[MAX_LANDMARKS];
static size_t landmark_count;

static struct {
    const uint8_t *input;
    size_t size;
    edit edits[MAX_EDITS];
    uintptr_t targets[MAX_EDITS]; /* 0 until the edit's piece is read */
    size_t edit_count;
    size_t piece_count;
    size_t copy_count;
    size_t copied_bytes;
    bool is_undamaged;
} space;

static uintptr_t piece_addresses[MAX_PIECES];
static void *exact_copies[MAX_EXACT_COPIES];

void space_add_landmark(uintptr_t address)
{
    if (landmark_count < MAX_LANDMARKS) {
        landmarks[landmark_count++] = address;
    }
}

void space_enter(const uint8_t *input, size_t size)
{
    space.input = input;
    space.size = size;
    space.edit_count = size / sizeof(edit) < MAX_EDITS ? size / sizeof(edit) : MAX_EDITS;
    memcpy(space.edits, input, space.edit_count * sizeof(edit));
}

void space_leave(void)
{
    for (size_t i = 0; i < space.copy_count; i++) {
        free(exact_copies[i]);
    }
    memset(&space, 0, sizeof space);
}

void space_set_undamaged(bool is_undamaged)
{
    space.is_undamaged = is_undamaged;
}

static uint64_t edited(const edit *e, uint64_t word)
{
    uint32_t operand = (uint32_t)e->operand;
    size_t known = space.piece_count < MAX_PIECES ? space.piece_count : MAX_PIECES;
    unsigned shift = ((operand >> 8) % WORD) * 8;
    switch ((e->operation & 0x7F) % OPERATIONS) {
    case SET_NUMBER:
        return (uint64_t)(int64_t)e->operand;
    case SET_LANDMARK:
        return landmarks[operand % landmark_count];
    case SET_TO_EARLIER_PIECE:
        return piece_addresses[operand % known];
    case SET_TO_INPUT:
        return INPUT_ADDRESS + (operand % space.size / WORD * WORD);
    case ADD:
        return word + (uint64_t)(int64_t)(int16_t)operand;
    default:
        return (word & ~((uint64_t)0xFF << shift)) | ((uint64_t)(operand & 0xFF) << shift);
    }
}

static bool apply_edits(uintptr_t address, size_t size, uint8_t *copy)
{
    size_t piece = space.piece_count++;
    piece_addresses[piece % MAX_PIECES] = address;
    bool readable = true;
    for (size_t i = 0; i < space.edit_count; i++) {
        const edit *e = &space.edits[i];
        if (e->piece % MAX_PIECES == piece && size >= WORD) {
            space.targets[i] = address + (e->word % (size / WORD) * WORD);
        }
        size_t offset = space.targets[i] - address;
        if (space.targets[i] == 0 || size < WORD || offset > size - WORD) {
            continue;
        }
        uint64_t word;
        memcpy(&word, copy + offset, WORD);
        word = edited(e, word);
        memcpy(copy + offset, &word, WORD);
        readable &= (e->operation & 0x7F) % OPERATIONS != FAIL_READ;
        space.targets[i] = e->operation & 0x80 ? 0 : space.targets[i];
    }
    return readable;
}

/* The input repeats without end, so that any length which it claims can be read. */
static void copy_input(uintptr_t address, size_t size, uint8_t *copy)
{
    for (size_t done = 0, count; done < size; done += count) {
        size_t start = (address - INPUT_ADDRESS + done) % space.size;
        count = space.size - start < size - done ? space.size - start : size - done;
        memcpy(copy + done, space.input + start, count);
    }
}

/* The linker's --wrap gives these their names.
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,misc-use-internal-linkage)
 */
size_t __real_safe_read(safe_reader *reader, const struct iovec *pieces, size_t count, void *out);
const void *__real_snapshot_get(snapshot *snap, uintptr_t address, size_t size, size_t ahead);

size_t __wrap_safe_read(safe_reader *reader, const struct iovec *pieces, size_t count, void *out)
{
    uint8_t *copy = out;
    for (size_t i = 0; i < count; copy += pieces[i++].iov_len) {
        uintptr_t address = (uintptr_t)pieces[i].iov_base;
        if (space.size > 0 && address - INPUT_ADDRESS < UINT32_MAX) {
            copy_input(address, pieces[i].iov_len, copy);
        } else if (__real_safe_read(reader, &pieces[i], 1, copy) != 1) {
            return i;
        }
        if (!space.is_undamaged && !apply_edits(address, pieces[i].iov_len, copy)) {
            return i;
        }
    }
    return count;
}

/* A snapshot's copies lie side by side, where the sanitizer cannot see a reader run over the end of
 * one. Readers may round up to a word, as the snapshot does. */
const void *__wrap_snapshot_get(snapshot *snap, uintptr_t address, size_t size, size_t ahead)
{
    const void *copy = __real_snapshot_get(snap, address, size, ahead);
    if (copy == NULL || space.copy_count == MAX_EXACT_COPIES ||
        space.copied_bytes > MAX_EXACT_BYTES) {
        return copy;
    }
    size = size > 0 ? (size + WORD - 1) / WORD * WORD : WORD;
    void *exact = malloc(size);
    if (exact == NULL) {
        return copy;
    }
    space.copied_bytes += size;
    exact_copies[space.copy_count++] = exact;
    return memcpy(exact, copy, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,misc-use-internal-linkage) */
