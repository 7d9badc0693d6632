/* Random windows through the OTLP and Pyroscope encoders, under the sanitizers. The Python tests
 * read the same formats with their official decoders. */
#include "exporting.h"

#include "export/encode/otlp_encoder.h"
#include "otlp.pb-c.h"
#include "profile/trace_id.h"
#include "pyroscope.pb-c.h"

#include <errno.h>
#include <sys/stat.h>
#include <zlib.h>

/* `totals` receives the sum of each column. */
static window *random_window(uint64_t random, int rows, int64_t totals[SAMPLE_TYPE_COUNT])
{
    window *win = window_new(true);
    for (int row = 0; row < rows; row++) {
        frame_id frames[40];
        size_t depth = random_next(&random) % 40;
        char name[32];
        for (size_t i = 0; i < depth; i++) {
            snprintf(name, sizeof name, "f%d", (int)(random_next(&random) % 300));
            frames[i] = window_frame(
                win, &(frame_info){.name = text_of(name), .module = TEXT("m"), .line = (int)i});
        }
        snprintf(name, sizeof name, "%d \xc3\xa9", (int)(random_next(&random) % 9));
        char trace_id[PACKED_TRACE_ID_BYTES];
        label labels[] = {
            {.key = TEXT("thread id"), .number = row % 3},
            {.key = text_of(name), .string = text_of(name)},
            {.key = TEXT("span id"), .number = (int64_t)random_next(&random)},
            {.key = TEXT("trace id"), .string = trace_id_pack((uint64_t[]){1, 2}, trace_id)}};
        sample s = {.stack = window_stack(win, frames, depth),
                    .labels = window_labels(win, LABELS_NONE, labels, random_next(&random) % 5),
                    .end_unix_ns = row % 4};
        sample m = {.stack = s.stack, .labels = s.labels};
        for (int kind = 0; kind < VALUES_PER_SAMPLE; kind++) {
            totals[kind] += s.values[kind] = (int64_t)(random_next(&random) % 3);
            totals[TYPE_ALLOC_SPACE + kind] += m.values[kind] = (int64_t)(random_next(&random) % 2)
                                                                << 33;
        }
        if (row % 5 == 4) {
            label lock = {.key = TEXT("lock name"), .string = TEXT("Pool._lock")};
            s.labels = window_labels(win, s.labels, &lock, 1);
            totals[TYPE_LOCK_WAIT] += s.values[VALUE_WALL_TIME];
            sample held = {.stack = s.stack, .labels = s.labels};
            totals[TYPE_LOCK_HOLD] += held.values[VALUE_LOCK_HOLD] = row;
            window_add(win, GROUP_LOCKS, &held);
        }
        if (row % 50 == 49) {
            sample raised = {.stack = m.stack, .labels = m.labels};
            totals[TYPE_EXCEPTIONS] += raised.values[VALUE_EXCEPTIONS] = 3;
            window_add(win, GROUP_EXCEPTIONS, &raised);
        }
        window_add(win, GROUP_TIME, &s);
        window_add(win, GROUP_MEMORY, &m);
    }
    window_close(win, &(window_summary){.start_unix_ns = 1, .periods = {1, 64, 1, 1}});
    return win;
}

static uint64_t take_varint(text *rest)
{
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        CHECK(rest->size > 0);
        uint8_t byte = (uint8_t)rest->bytes[0];
        *rest = (text){rest->bytes + 1, rest->size - 1};
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return number;
        }
    }
}

static text take_field(text *rest, uint64_t number)
{
    CHECK_EQ(take_varint(rest), (number << 3) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    size_t size = take_varint(rest);
    CHECK(size <= rest->size);
    text field = {rest->bytes, size};
    *rest = (text){rest->bytes + size, rest->size - size};
    return field;
}

static int otlp_type_named(text name)
{
    int type = 0;
    while (!text_equal(name, text_of(SAMPLE_TYPES[type].otlp.name))) {
        CHECK(++type < SAMPLE_TYPE_COUNT);
    }
    return type;
}

static void check_otlp(text request, const int64_t totals[SAMPLE_TYPE_COUNT])
{
    text resource = take_field(&request, 1);
    text tables = take_field(&request, 2);
    take_field(&resource, 1);
    text scope = take_field(&resource, 2);
    take_field(&scope, 1);
    Otlp__Dictionary *dictionary =
        otlp__dictionary__unpack(NULL, tables.size, (uint8_t *)tables.bytes);
    CHECK(dictionary != NULL);
    bool was_sent[SAMPLE_TYPE_COUNT] = {0};
    while (scope.size > 0) {
        text packed = take_field(&scope, 2);
        Otlp__Profile *profile = otlp__profile__unpack(NULL, packed.size, (uint8_t *)packed.bytes);
        CHECK(profile != NULL);
        int64_t total = 0;
        for (size_t i = 0; i < profile->n_samples; i++) {
            const Otlp__Sample *s = profile->samples[i];
            CHECK((size_t)s->stack_index < dictionary->n_stack_table &&
                  (size_t)s->link_index < dictionary->n_link_table);
            total += s->values[0];
        }
        ProtobufCBinaryData name = dictionary->string_table[profile->sample_type->type_strindex];
        int type = otlp_type_named((text){(const char *)name.data, name.len});
        CHECK_EQ(total, totals[type]);
        CHECK(!was_sent[type]);
        was_sent[type] = true;
        otlp__profile__free_unpacked(profile, NULL);
    }
    for (int type = 0; type < SAMPLE_TYPE_COUNT; type++) {
        CHECK_EQ(was_sent[type], type < TYPE_LOCK_WAIT || totals[type] != 0);
    }
    CHECK_EQ(request.size + resource.size + scope.size, 0);
    otlp__dictionary__free_unpacked(dictionary, NULL);
}

static void test_otlp_keeps_every_total(void)
{
    for (int seed = 0; seed < 7; seed++) {
        int64_t totals[SAMPLE_TYPE_COUNT] = {0};
        window *win = random_window((uint64_t)seed << 32, seed * seed * 20, totals);
        otlp_options options = {.resource = TEXT("service.name\0shop\0"), .module_names = seed % 2};
        otlp_encoder *encoder = NULL;
        buffer request = {0};
        int error = EAGAIN;
        while (error == EAGAIN) {
            error = otlp_encode_step(&encoder, win, &options, &request);
        }
        CHECK_EQ(error, 0);
        check_otlp(buffer_text(&request), totals);
        buffer_free(&request);
        window_free(win);
    }
}

/* Subtracts the first column of each profile from the total of the matching sample type. */
static void subtract_push(const agent *server, int status, int64_t totals[SAMPLE_TYPE_COUNT])
{
    int connection = agent_accept(server);
    buffer request = read_request(connection);
    reply(connection, status);
    const uint8_t *body = (const uint8_t *)find(&request, "\r\n\r\n") + 4;
    Pyroscope__PushRequest *push =
        pyroscope__push_request__unpack(NULL, request.size - (size_t)(body - request.bytes), body);
    CHECK(push != NULL);
    for (size_t i = 0; i < push->n_series && status == 200; i++) {
        int type = 0;
        while (strcmp(push->series[i]->labels[0]->value, SAMPLE_TYPES[type].pyroscope_profile) !=
               0) {
            CHECK(++type < SAMPLE_TYPE_COUNT);
        }
        ProtobufCBinaryData raw = push->series[i]->samples[0]->raw_profile;
        totals[type] -= take_cpu_total(decode(raw.data, raw.len));
    }
    pyroscope__push_request__free_unpacked(push, NULL);
    buffer_free(&request);
}

static void test_pyroscope_gets_every_total_once_in_several_requests(void)
{
    agent server = agent_listen();
    exporter *exp = start((exporter_config){
        .pyroscope = {.route.url = server.url, .labels = TEXT("service_name\0shop\0")}});
    int64_t totals[SAMPLE_TYPE_COUNT] = {0};
    exporter_submit(exp, random_window(1, 4000, totals));
    int query = agent_accept(&server); /* for the version, as there are trace ids */
    CHECK(has_input(query, MAX_WAIT_NS));
    char line[512];
    CHECK(read(query, line, sizeof line) > 4 && memcmp(line, "GET ", 4) == 0);
    const char *version = "{\"version\":\"2.2.0\"}";
    CHECK(dprintf(query, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n%s", strlen(version),
                  version) > 0);
    close(query);
    int requests = 0;
    while (totals[TYPE_EXCEPTIONS] > 0) {
        requests++;
        subtract_push(&server, requests % 5 != 0 ? 503 : 200, totals);
    }
    CHECK(requests > 5); /* each part needs all its attempts */
    CHECK(totals[TYPE_CPU_TIME] == 0 && totals[TYPE_WALL_TIME] == 0 &&
          totals[TYPE_ALLOC_SPACE] == 0 && totals[TYPE_LOCK_WAIT] == 0 &&
          totals[TYPE_LOCK_HOLD] == 0 && totals[TYPE_EXCEPTIONS] == 0);
    wait_for_outcomes(exp, 1);
    stop_expecting(exp, 1, 0, 0);
    close(server.listener);
}

static void test_a_stop_at_any_step_of_encoding_frees_everything(void)
{
    agent silent = agent_listen();
    for (int steps = 0; steps < 40; steps += 3) {
        exporter *exp = start((exporter_config){
            .otlp = {.route.url = silent.url, .is_compressed = true},
            .pyroscope.route.url = silent.url,
        });
        exporter_pause(exp);
        exporter_submit(exp, random_window(2, 150, (int64_t[SAMPLE_TYPE_COUNT]){0}));
        for (int i = 0; i < steps; i++) {
            CHECK_EQ(exporter_resume(exp), 0);
            exporter_pause(exp);
        }
        stop_expecting(exp, 0, 0, 2);
    }
    close(silent.listener);
}

static _Atomic int packages_read;
static _Atomic bool is_disk_slow;

/* The search for packages calls this once for each of the test's. */
__attribute__((visibility("default"))) int access(const char *name, int type)
{
    if (strstr(name, "/__init__.py") != NULL) {
        packages_read++;
        poll(NULL, 0, is_disk_slow ? 50 : 0);
    }
    return faccessat(AT_FDCWD, name, type, 0);
}

static void install_package(const char *folder, int number)
{
    char path[64];
    mkdir(folder, 0700);
    snprintf(path, sizeof path, "%s/p%d.dist-info", folder, number);
    CHECK_EQ(mkdir(path, 0700), 0);
    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof path, "%s/p%d.dist-info/%s", folder, number,
                 i == 0 ? "RECORD" : "METADATA");
        int fd = creat(path, 0600);
        CHECK(dprintf(fd, i == 0 ? "p%d/a.py,,\n" : "Name: p%d\nVersion: 1\n", number) > 0);
        close(fd);
    }
}

static void unpack_provenance(const buffer *request, char *out, size_t size)
{
    const char *part = find(request, "filename=\"code-provenance.json\"");
    CHECK(part != NULL);
    const uint8_t *packed = (const uint8_t *)strstr(part, "\r\n\r\n") + 4;
    z_stream zlib = {.next_in = (Bytef *)packed,
                     .avail_in = (uInt)(request->bytes + request->size - packed),
                     .next_out = (Bytef *)out,
                     .avail_out = (uInt)size - 1};
    CHECK_EQ(inflateInit2(&zlib, MAX_WBITS + 16), Z_OK);
    CHECK_EQ(inflate(&zlib, Z_FINISH), Z_STREAM_END);
    out[zlib.total_out] = '\0';
    inflateEnd(&zlib);
}

static void test_a_pause_suspends_the_search_for_packages_and_loses_none(void)
{
    enum {
        PACKAGES = 200
    };
    for (int i = 0; i < PACKAGES; i++) {
        install_package(i < 2 ? "few" : "many", i);
    }
    agent server = agent_listen();
    code_sources code = {.stdlib = "lib", .python_version = "3", .folders = TEXT("few\0many\0")};
    exporter *exp = start((exporter_config){.datadog = {.route.url = server.url, .code = code}});
    is_disk_slow = true;
    exporter_submit(exp, window_of(1));
    int64_t deadline_ns = test_deadline_ns();
    for (int pauses = 0, read = 0; pauses < 5; pauses++) {
        while (packages_read == read) {
            CHECK(clock_monotonic_ns() < deadline_ns);
            poll(NULL, 0, 1);
        }
        exporter_pause(exp);
        read = packages_read;
        poll(NULL, 0, 120);
        CHECK_EQ(packages_read, read);
        CHECK_EQ(exporter_resume(exp), 0);
    }
    is_disk_slow = false;

    int connection = agent_accept(&server);
    buffer request = read_request(connection);
    reply(connection, 200);
    char json[PACKAGES * 128];
    unpack_provenance(&request, json, sizeof json);
    for (int i = 0; i < PACKAGES; i++) {
        char name[32];
        snprintf(name, sizeof name, "\"name\":\"p%d\"", i);
        CHECK(strstr(json, name) != NULL);
    }
    CHECK_EQ(packages_read, PACKAGES);
    buffer_free(&request);
    wait_for_outcomes(exp, 1);
    stop_expecting(exp, 1, 0, 0);
    close(server.listener);
}

int main(void)
{
    RUN(test_otlp_keeps_every_total);
    RUN(test_pyroscope_gets_every_total_once_in_several_requests);
    RUN(test_a_stop_at_any_step_of_encoding_frees_everything);
    RUN(test_a_pause_suspends_the_search_for_packages_and_loses_none);
    return 0;
}
