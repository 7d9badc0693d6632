#include "context/frame_text.h"

enum {
    AS_BEFORE = UINT16_MAX /* for a size: most frames share a module and a file with the last */
};

/* The three strings follow. */
typedef struct {
    int32_t first_line;
    int32_t line;
    int16_t column;
    uint16_t name_size;
    uint16_t module_size;
    uint16_t file_size;
} frame_head;

void frame_writer_clear(frame_writer *writer)
{
    writer->size = writer->omitted = 0;
    writer->last = (named_frame){0};
}

static text append(frame_writer *writer, text string)
{
    text stored = {writer->bytes + writer->size, string.size};
    if (string.size > 0) {
        memcpy(writer->bytes + writer->size, string.bytes, string.size);
    }
    writer->size += string.size;
    return stored;
}

void frame_writer_add(frame_writer *writer, const named_frame *frame)
{
    named_frame *last = &writer->last;
    bool is_same_place =
        text_equal(frame->file, last->file) && text_equal(frame->module, last->module);
    size_t size = sizeof(frame_head) + frame->name.size +
                  (is_same_place ? 0 : frame->module.size + frame->file.size);
    if (writer->omitted > 0 || size > sizeof writer->bytes - writer->size) {
        writer->omitted++;
        return;
    }
    frame_head head = {
        .first_line = frame->first_line,
        .line = frame->at.line,
        .column = (int16_t)(frame->at.column <= INT16_MAX ? frame->at.column : -1),
        .name_size = (uint16_t)frame->name.size,
        .module_size = is_same_place ? AS_BEFORE : (uint16_t)frame->module.size,
        .file_size = is_same_place ? AS_BEFORE : (uint16_t)frame->file.size,
    };
    append(writer, (text){(const char *)&head, sizeof head});
    append(writer, frame->name);
    if (!is_same_place) {
        last->module = append(writer, frame->module);
        last->file = append(writer, frame->file);
    }
}

void frame_writer_add_marker(frame_writer *writer, text marker)
{
    frame_writer_add(writer, &(named_frame){.name = marker});
}

void frame_writer_add_all(frame_writer *writer, text frames)
{
    for (named_frame frame = {0}; frame_text_take(&frames, &frame);) {
        frame_writer_add(writer, &frame);
    }
}

static bool take(text *rest, size_t size, text *out)
{
    if (size == AS_BEFORE || size > rest->size) {
        return size == AS_BEFORE;
    }
    *out = (text){rest->bytes, size};
    *rest = (text){rest->bytes + size, rest->size - size};
    return true;
}

bool frame_text_take(text *rest, named_frame *frame)
{
    frame_head head;
    text bytes;
    if (!take(rest, sizeof head, &bytes)) {
        return false;
    }
    memcpy(&head, bytes.bytes, sizeof head);
    frame->first_line = head.first_line;
    frame->at = (source_position){head.line, head.column};
    return take(rest, head.name_size, &frame->name) &&
           take(rest, head.module_size, &frame->module) && take(rest, head.file_size, &frame->file);
}
