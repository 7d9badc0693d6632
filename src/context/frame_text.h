/* frame_text.h: frames spelt out as bytes, for a process in which our addresses mean nothing.
 *
 * Ownership: the caller owns the writer. A frame that is read borrows from the bytes.
 * Threads:   no state of its own.
 * Limits:    MAX_FRAME_TEXT_BYTES. The frames that do not fit are counted. Any bytes may be read.
 */
#pragma once

#include "base/text.h"
#include "interp/stack/line_table.h"

typedef struct {
    text name;
    text module;
    text file;
    int32_t first_line;
    source_position at;
} named_frame;

enum {
    MAX_FRAME_TEXT_BYTES = 8 << 10
};

/* Frames go in leaf first. */
typedef struct {
    size_t size;
    uint32_t omitted;
    named_frame last;
    char bytes[MAX_FRAME_TEXT_BYTES];
} frame_writer;

void frame_writer_clear(frame_writer *writer);
void frame_writer_add(frame_writer *writer, const named_frame *frame);
void frame_writer_add_marker(frame_writer *writer, text marker);
void frame_writer_add_all(frame_writer *writer, text frames); /* that another writer wrote */

/* Takes the next frame off `rest`. `frame` is all zeros at first, and then the previous frame. */
bool frame_text_take(text *rest, named_frame *frame);
