/* The whole window is summed before it is divided, so that its size in requests follows its variety
 * and not its length. */
#include "export/encode/otlp_encoder.h"

#include "base/private_heap.h"
#include "os/clock.h"

#include <errno.h>

enum {
    STEP_ROWS = 256
};

/* Receivers take CPU time to be the count of samples times their period. So that period is the mean
 * CPU time of a sample, which spreads the time that no sample saw over those that there are. From
 * this much in one row, as of a library's own threads, it is given samples of its own instead. */
#define LEAST_UNSAMPLED_NS (100 * NS_PER_MS)

typedef struct {
    stack_id stack;
    labels_id labels;
} sum_key;

typedef struct {
    int64_t values[SAMPLE_TYPE_COUNT];
    int64_t unsampled_ns;
} sum;

struct otlp_encoder {
    otlp_request_plan plan; /* of the next request */
    intern_table sums;      /* from sum_key to sum */
    int64_t sampled_ns;
    int64_t cpu_samples;
    size_t next_row;
    uint32_t next_sum;
    otlp_request *request;
};

static bool add_row(otlp_encoder *enc, sample_row row)
{
    sum_key key = {row.stack, row.labels};
    sum *total = intern_table_value(&enc->sums, &key, sizeof key, sizeof *total,
                                    (intern_cap){INT32_MAX, UINT32_MAX});
    if (total == NULL) {
        return false;
    }
    for (int type = 0; type < SAMPLE_TYPE_COUNT; type++) {
        total->values[type] += row.values[type];
    }
    int64_t cpu_ns = row.values[TYPE_CPU_TIME];
    if (row.values[TYPE_CPU_SAMPLES] == 0 && cpu_ns >= LEAST_UNSAMPLED_NS) {
        total->unsampled_ns += cpu_ns;
    } else {
        enc->sampled_ns += cpu_ns;
        enc->cpu_samples += row.values[TYPE_CPU_SAMPLES];
    }
    return true;
}

static int sum_some(otlp_encoder *enc)
{
    for (int i = 0; i < STEP_ROWS && enc->next_row < window_row_count(enc->plan.win); i++) {
        if (!add_row(enc, window_row_at(enc->plan.win, enc->next_row++))) {
            return ENOMEM;
        }
    }
    return EAGAIN;
}

static int64_t cpu_per_sample_ns(const otlp_encoder *enc)
{
    int64_t mean_ns = enc->cpu_samples > 0 ? enc->sampled_ns / enc->cpu_samples
                                           : window_summary_of(enc->plan.win)->periods[GROUP_TIME];
    return mean_ns > 0 ? mean_ns : 1;
}

static void add_sum(otlp_encoder *enc, uint32_t id)
{
    const sum_key *key = intern_table_key(&enc->sums, id, NULL);
    const sum *total = &BUFFER_ITEMS(enc->sums.values, sum)[id];
    sample_row row = {.stack = key->stack, .labels = key->labels};
    memcpy(row.values, total->values, sizeof row.values);
    int64_t period_ns = cpu_per_sample_ns(enc);
    row.values[TYPE_CPU_SAMPLES] += (total->unsampled_ns + (period_ns / 2)) / period_ns;
    otlp_request_add(enc->request, &row);
}

static int step(otlp_encoder *enc, buffer *out)
{
    if (enc->next_row < window_row_count(enc->plan.win)) {
        return sum_some(enc);
    }
    if (enc->request == NULL) {
        enc->plan.cpu_per_sample_ns = cpu_per_sample_ns(enc);
        enc->request = otlp_request_new(&enc->plan);
        if (enc->request == NULL) {
            return ENOMEM;
        }
    }
    for (int i = 0; enc->next_sum < enc->sums.count && !otlp_request_is_full(enc->request); i++) {
        if (i == STEP_ROWS) {
            return EAGAIN;
        }
        add_sum(enc, enc->next_sum++);
    }
    int error = otlp_request_write_step(enc->request, out);
    if (error == 0) {
        otlp_request_free(enc->request);
        enc->request = NULL;
        enc->plan.delay_ns +=
            NS_PER_MS; /* Pyroscope keeps one profile per series and millisecond */
    }
    return error;
}

int otlp_encode_step(otlp_encoder **state, const window *win, const otlp_options *options,
                     buffer *out)
{
    if (*state == NULL) {
        *state = private_calloc(1, sizeof **state);
        if (*state == NULL) {
            return ENOMEM;
        }
        (*state)->plan = (otlp_request_plan){.win = win, .options = *options};
    }
    otlp_encoder *enc = *state;
    int error = step(enc, out);
    if (error != EAGAIN && (error != 0 || enc->next_sum == enc->sums.count)) {
        otlp_encoder_free(enc);
        *state = NULL;
    }
    return error;
}

void otlp_encoder_free(otlp_encoder *encoder)
{
    if (encoder != NULL) {
        otlp_request_free(encoder->request);
        intern_table_free(&encoder->sums);
        private_free(encoder);
    }
}
