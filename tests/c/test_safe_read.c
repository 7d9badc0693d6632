#include "check.h"
#include "pages.h"

#include "os/safe_read.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static pages memory;

static void check_pieces_arrive_end_to_end(safe_reader *reader)
{
    struct iovec pieces[SAFE_READ_MAX_PIECES];
    uint8_t out[(3 * SAFE_READ_MAX_PIECES) + 1] = {0};
    for (size_t i = 0; i < SAFE_READ_MAX_PIECES; i++) {
        pieces[i] = (struct iovec){memory.hole - 3 - (i * 13), 3};
    }
    CHECK_EQ(safe_read(reader, pieces, SAFE_READ_MAX_PIECES, out), SAFE_READ_MAX_PIECES);
    for (size_t i = 0; i < SAFE_READ_MAX_PIECES; i++) {
        CHECK(memcmp(&out[3 * i], pieces[i].iov_base, 3) == 0);
    }
    CHECK_EQ(out[sizeof out - 1], 0);
}

static void check_a_piece_may_straddle_two_pages(safe_reader *reader)
{
    uint8_t out[64];
    struct iovec piece = {memory.start + memory.page - 32, sizeof out};
    CHECK_EQ(safe_read(reader, &piece, 1, out), 1);
    CHECK(memcmp(out, piece.iov_base, sizeof out) == 0);
}

static void check_copying_ends_at_an_unmapped_byte(safe_reader *reader)
{
    uint8_t *const bad[] = {memory.hole, memory.hole - 15, memory.hole - 1, NULL};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        uint8_t out[48];
        struct iovec pieces[] = {{memory.start, 16}, {bad[i], 16}, {memory.start, 16}};
        CHECK_EQ(safe_read(reader, pieces, 3, out), 1);
        CHECK(memcmp(out, memory.start, 16) == 0);
        CHECK_EQ(safe_read(reader, pieces + 1, 2, out), 0);
    }
}

static void check_wild_addresses_are_only_errors(safe_reader *reader)
{
    const uintptr_t wild[] = {8, 1ULL << 55, 1ULL << 63, 0xDDDDDDDDDDDDDDDD, UINTPTR_MAX - 7};
    for (size_t i = 0; i < sizeof wild / sizeof *wild; i++) {
        uint8_t out[32];
        struct iovec pieces[] = {{memory.start, 16}, {(void *)wild[i], 16}};
        CHECK(safe_read(reader, pieces, 2, out) <= 1);
        CHECK_EQ(safe_read(reader, pieces + 1, 1, out), 0);
    }
}

static void check_reader(safe_reader *reader)
{
    read_method method = reader->method;
    uint64_t failures = reader->failures;
    check_pieces_arrive_end_to_end(reader);
    check_a_piece_may_straddle_two_pages(reader);
    check_copying_ends_at_an_unmapped_byte(reader);
    check_wild_addresses_are_only_errors(reader);
    CHECK_EQ(reader->method, method); /* a bad address is not a refusal */
    CHECK_EQ(reader->failures, failures);
}

static safe_reader open_proc_mem(void)
{
    safe_reader reader = {.method = READ_BY_PROC_MEM, .mem_fd = -1};
    safe_reader_recheck(&reader);
    CHECK_EQ(reader.method, READ_BY_PROC_MEM);
    return reader;
}

static void test_each_system_call_that_the_kernel_allows(void)
{
    safe_reader reader;
    CHECK(safe_reader_open(&reader));
    safe_reader_adopt(&reader);
    for (; reader.method < READ_BY_PROC_MEM; reader.method++) {
        check_reader(&reader);
        uint64_t out;
        CHECK_EQ(safe_read(&reader, &(struct iovec){memory.forbidden, sizeof out}, 1, &out), 0);
    }
    safe_reader_close(&reader);
}

static void test_a_child_that_reads_on_does_not_write_to_its_parent(void)
{
    safe_reader reader;
    CHECK(safe_reader_open(&reader));
    uint64_t source = 1;
    uint64_t out = 0;
    pid_t child = fork();
    if (child == 0) {
        safe_read(&reader, &(struct iovec){&source, sizeof source}, 1, &out);
        _exit(0);
    }
    CHECK_EQ(waitpid(child, NULL, 0), child);
    CHECK_EQ(out, 0);
    safe_reader_close(&reader);
}

static void test_proc_mem(void)
{
    safe_reader reader = open_proc_mem();
    check_reader(&reader);
    int descriptor = reader.mem_fd;
    safe_reader_close(&reader);
    CHECK_EQ(fcntl(descriptor, F_GETFD), -1);
    uint64_t out;
    CHECK_EQ(safe_read(&reader, &(struct iovec){memory.start, sizeof out}, 1, &out), 0);
}

static void test_a_descriptor_that_the_application_took_is_left_to_it(void)
{
    safe_reader reader = open_proc_mem();
    int taken = reader.mem_fd;
    int file = open("file", O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0);
    CHECK_EQ(dup2(file, taken), taken);
    safe_reader_recheck(&reader);
    check_reader(&reader);
    safe_reader_close(&reader);
    CHECK_EQ(close(taken), 0);
    close(file);
}

static void test_a_file_under_our_number_is_never_taken_for_memory(void)
{
    safe_reader reader = open_proc_mem();
    int taken = reader.mem_fd;
    int zeros = open("/dev/zero", O_RDONLY);
    CHECK(zeros >= 0);
    CHECK_EQ(dup2(zeros, taken), taken);
    check_reader(&reader);
    safe_reader_close(&reader);
    CHECK_EQ(close(taken), 0);
    close(zeros);
}

static void test_a_lack_of_descriptors_is_counted_and_passes(void)
{
    safe_reader reader = open_proc_mem();
    struct rlimit before;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}), 0);
    close(reader.mem_fd);
    safe_reader_recheck(&reader);
    uint64_t out;
    CHECK_EQ(safe_read(&reader, &(struct iovec){memory.start, sizeof out}, 1, &out), 0);
    CHECK_EQ(reader.failures, 1);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
    safe_reader_recheck(&reader);
    check_reader(&reader);
    safe_reader_close(&reader);
}

int main(void)
{
    memory = pages_map(128 * 1024);
    RUN(test_each_system_call_that_the_kernel_allows);
    RUN(test_a_child_that_reads_on_does_not_write_to_its_parent);
    RUN(test_proc_mem);
    RUN(test_a_descriptor_that_the_application_took_is_left_to_it);
    RUN(test_a_file_under_our_number_is_never_taken_for_memory);
    RUN(test_a_lack_of_descriptors_is_counted_and_passes);
    return 0;
}
