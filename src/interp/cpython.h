/* cpython.h: CPython's private headers, and accessors for the fields that differ between versions.
 * Only files in src/interp include it, and they include it first.
 *
 * The accessors work on copies as well as on the objects themselves. For fields that move between
 * patch releases, see layout.h and asyncio_layout.h.
 */
#pragma once

#define Py_BUILD_CORE_MODULE 1
#include <Python.h>

#define PY_AT_LEAST(minor) (PY_VERSION_HEX >= (0x03000000 | ((minor) << 16)))

#if !PY_AT_LEAST(11) || PY_AT_LEAST(16) || (defined(Py_GIL_DISABLED) && !PY_AT_LEAST(14))
#error "ddprof-native supports CPython 3.11 to 3.15, and free-threaded builds from 3.14"
#endif

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wsign-compare"
#if !PY_AT_LEAST(13)
#undef _PyGC_FINALIZED /* the public and the private headers both define it */
#endif
#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_long.h>
#include <internal/pycore_object.h>
#include <internal/pycore_runtime.h>
#if PY_AT_LEAST(14)
#include <internal/pycore_interpframe.h>
#endif
#pragma GCC diagnostic pop

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ADDRESS(pointer) ((uintptr_t)(pointer))
#define END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

typedef _PyInterpreterFrame py_frame;

enum {
    WORD_BYTES = sizeof(uintptr_t),
    CODE_UNIT_BYTES = 2,
    FRAME_HEAD_BYTES = offsetof(py_frame, localsplus),
    GENERATOR_FRAME_OFFSET = offsetof(PyGenObject, gi_iframe),
    DEQUE_LEFT_BLOCK = sizeof(PyVarObject), /* no header has a deque's layout */
    DEQUE_RIGHT_BLOCK = DEQUE_LEFT_BLOCK + WORD_BYTES,
    DEQUE_LEFT_INDEX = DEQUE_LEFT_BLOCK + (2 * WORD_BYTES),
    DEQUE_RIGHT_INDEX = DEQUE_LEFT_INDEX + WORD_BYTES,
#if PY_AT_LEAST(13)
    FRAME_INSTRUCTION_OFFSET = offsetof(py_frame, instr_ptr),
#else
    FRAME_INSTRUCTION_OFFSET = offsetof(py_frame, prev_instr),
#endif
};

static inline uintptr_t word_at(const void *copy, size_t offset)
{
    uintptr_t word;
    memcpy(&word, (const char *)copy + offset, sizeof word);
    return word;
}

/* The object that a frame's slot refers to. From 3.14 the low bits are tags. */
static inline uintptr_t slot_object(uintptr_t slot)
{
    return (slot & 3) == 3 ? 0 : slot & ~(uintptr_t)3;
}

static inline uintptr_t frame_code(const py_frame *frame)
{
#if PY_AT_LEAST(13)
    return slot_object(word_at(frame, offsetof(py_frame, f_executable)));
#else
    return ADDRESS(frame->f_code);
#endif
}

static inline uintptr_t frame_instruction(const py_frame *frame)
{
    return word_at(frame, FRAME_INSTRUCTION_OFFSET);
}

/* Whether this is the shim that CPython pushes when C code enters the interpreter. It is not a
 * Python frame, and only its `owner` and `previous` are set. */
static inline bool frame_is_entry_shim(const py_frame *frame)
{
    return frame->owner > FRAME_OWNED_BY_FRAME_OBJECT;
}

/* 3.11 has no entry shims. It sets a flag on the frame that C code called. */
static inline bool frame_has_entry_flag(const py_frame *frame)
{
#if PY_AT_LEAST(12)
    (void)frame;
    return false;
#else
    return ((const uint8_t *)frame)[offsetof(py_frame, is_entry)] & 1;
#endif
}

static inline size_t code_frame_bytes(const PyCodeObject *code)
{
#if PY_AT_LEAST(12)
    return (size_t)code->co_framesize * WORD_BYTES;
#else
    return FRAME_HEAD_BYTES +
           (((size_t)code->co_nlocalsplus + (size_t)code->co_stacksize) * WORD_BYTES);
#endif
}

static inline bool generator_is_suspended(const PyGenObject *generator)
{
    return generator->gi_frame_state > FRAME_CREATED && generator->gi_frame_state < FRAME_EXECUTING;
}

/* For a generator at `address` that is suspended in an await: the offset, from the generator's
 * start, of the pointer to the awaited object. */
static inline size_t generator_awaited_offset(const py_frame *frame, uintptr_t address)
{
#if PY_AT_LEAST(15)
    return ADDRESS(frame->stackpointer) - (2 * (size_t)WORD_BYTES) - address;
#elif PY_AT_LEAST(14)
    return ADDRESS(frame->stackpointer) - WORD_BYTES - address;
#else
    (void)address;
    return GENERATOR_FRAME_OFFSET + FRAME_HEAD_BYTES + (((size_t)frame->stacktop - 1) * WORD_BYTES);
#endif
}

static inline bool is_exception(const PyObject *value)
{
    return value != NULL && value != Py_None;
}

/* Allocators keep their lists in the words before an object that the collector tracks, so its count
 * stays 0 until the memory is used again. */
static inline bool object_was_freed(const PyObject *copy)
{
#ifdef Py_GIL_DISABLED
    return copy->ob_ref_local == 0 && copy->ob_ref_shared >> _Py_REF_SHARED_SHIFT == 0;
#else
    return (uint32_t)copy->ob_refcnt == 0;
#endif
}

/* These two are for the objects themselves, not for copies. */
static inline bool type_in_place_derives_from(const PyTypeObject *type, uintptr_t base)
{
    while (type != NULL && ADDRESS(type) != base) {
        type = type->tp_base;
    }
    return type != NULL;
}

static inline py_frame *thread_top_frame(const PyThreadState *state)
{
#if PY_AT_LEAST(13)
    return state->current_frame;
#else
    return state->cframe->current_frame;
#endif
}
