/* Samples are scaled to their accounts, and no CPU is lost or made up on the way. */
#include "base/hash.h"
#include "check.h"
#include "os/clock.h"
#include "profile/window_read.h"
#include "sampler/cpu_accounts.h"

#define PERIOD_NS (10 * NS_PER_MS)

static void add_samples(window *win, account_id account, const char *name, int count)
{
    for (int i = 0; i < count; i++) {
        window_add(win, GROUP_TIME,
                   &(sample){.stack = marker_stack(win, text_of(name)),
                             .values = {[VALUE_CPU_TIME] = PERIOD_NS, [VALUE_CPU_SAMPLES] = 1},
                             .end_unix_ns = 1,
                             .account = account});
    }
}

/* Of one stack, or with NULL, of all. */
static int64_t cpu_of(window *win, const char *name)
{
    int64_t total_ns = 0;
    for (size_t i = 0; i < window_row_count(win); i++) {
        sample_row row = window_row_at(win, i);
        CHECK(row.values[TYPE_CPU_TIME] >= 0);
        if (name == NULL || row.stack == marker_stack(win, text_of(name))) {
            total_ns += row.values[TYPE_CPU_TIME];
        }
    }
    return total_ns;
}

static account_id thread_with(cpu_accounts *set, uint64_t id, int64_t periods)
{
    account_id account = account_of_thread(set, id);
    account_add(set, account, periods * PERIOD_NS);
    return account;
}

static void test_a_large_account_is_exact_and_small_ones_share_their_samples(void)
{
    cpu_accounts set = {0};
    window *win = window_new(true);
    account_id large = thread_with(&set, 1, 100);
    add_samples(win, large, "a", 10);
    add_samples(win, large, "b", 30);
    for (uint64_t id = 2; id < 102; id++) {
        add_samples(win, thread_with(&set, id, 1), "small", id % 2 == 0);
    }

    CHECK_EQ(cpu_accounts_settle(&set, win, PERIOD_NS, NS_PER_S), 0);

    CHECK_EQ(cpu_of(win, "a"), 25 * PERIOD_NS);
    CHECK_EQ(cpu_of(win, "b"), 75 * PERIOD_NS);
    CHECK_EQ(cpu_of(win, "small"), 100 * PERIOD_NS);
    cpu_accounts_reset(&set);
    window_free(win);
}

static void test_one_sample_does_not_stand_for_everything(void)
{
    cpu_accounts set = {0};
    window *win = window_new(false);
    add_samples(win, thread_with(&set, 1, 100), "seen", 1);

    cpu_accounts_settle(&set, win, PERIOD_NS, 0);

    CHECK_EQ(cpu_of(win, "seen"), 9 * PERIOD_NS);
    CHECK_EQ(cpu_of(win, "<unattributed>"), 91 * PERIOD_NS);
    cpu_accounts_reset(&set);
    window_free(win);
}

static void test_an_account_is_large_by_its_samples_and_not_by_periods(void)
{
    cpu_accounts set = {0};
    window *win = window_new(false);
    for (uint64_t id = 0; id < 200; id++) {
        add_samples(win, thread_with(&set, id, 1), "half", id % 2 == 0);
    }

    cpu_accounts_settle(&set, win, PERIOD_NS / 10, 0);

    CHECK_EQ(cpu_of(win, "half"), 200 * PERIOD_NS);
    cpu_accounts_reset(&set);
    window_free(win);
}

static account_id job_with(cpu_accounts *set, uint64_t submitter, int64_t cpu_ns)
{
    account_id account = account_of_job(set, (job_group){.kind = 1, .submitter = submitter});
    account_add(set, account, cpu_ns);
    return account;
}

static void test_a_long_job_leaves_short_ones_their_descriptions(void)
{
    cpu_accounts set = {0};
    CHECK(account_claim_description(&set, job_with(&set, 1, 1000 * PERIOD_NS), PERIOD_NS));
    CHECK(account_claim_description(&set, job_with(&set, 2, PERIOD_NS / 10), PERIOD_NS));
    cpu_accounts_reset(&set);
}

static void test_jobs_beyond_the_allowance_share_the_stack_of_their_kind(void)
{
    cpu_accounts set = {0};
    window *win = window_new(false);
    int described = 0;
    for (uint64_t submitter = 0; submitter < 2000; submitter++) {
        account_id account = job_with(&set, submitter, 50 * NS_PER_US);
        if (account_claim_description(&set, account, PERIOD_NS)) {
            account_set_stack_of_kind(&set, account, marker_stack(win, TEXT("submitter")));
            described++;
        }
    }

    cpu_accounts_settle(&set, win, PERIOD_NS, 0);

    CHECK_EQ(described, 1024);
    CHECK_EQ(cpu_of(win, "submitter"), 100 * NS_PER_MS);
    cpu_accounts_reset(&set);
    window_free(win);
}

static void add_random_account(cpu_accounts *set, window *win, uint64_t *random, int64_t *total_ns)
{
    uint64_t key = random_next(random);
    bool is_job = key % 2 == 0;
    account_id account =
        is_job ? account_of_job(set, (job_group){1 + (key % 7), key}) : account_of_thread(set, key);
    int64_t cpu_ns = (int64_t)(random_next(random) % (UINT64_C(1) << (10 + (key % 20))));
    cpu_ns = !is_job && key % 11 == 0 ? -cpu_ns : cpu_ns;
    account_add(set, account, cpu_ns);
    *total_ns += cpu_ns;
    if (!is_job && key % 3 == 0) {
        account_note_ended(set, account);
    }
    add_samples(win, account, key % 5 == 0 ? "a" : "b", (int)(random_next(random) % 3));
}

static void test_the_total_is_the_accounts_and_what_they_took_of_the_spare(void)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t random = seed << 32;
        cpu_accounts set = {0};
        window *win = window_new(seed % 2 == 0);
        int64_t total_ns = 0;
        for (uint64_t left = seed == 0 ? 50000 : seed; left > 0; left--) { /* once past the cap */
            add_random_account(&set, win, &random, &total_ns);
        }
        window *checkpoint = window_copy(win);
        int64_t spare_ns = (int64_t)(random_next(&random) % (uint64_t)NS_PER_S);

        int64_t taken_ns = cpu_accounts_settle(&set, checkpoint, PERIOD_NS, spare_ns);
        CHECK_EQ(cpu_accounts_settle(&set, win, PERIOD_NS, spare_ns), taken_ns);

        CHECK_EQ(cpu_of(win, NULL), total_ns + taken_ns);
        CHECK_EQ(cpu_of(checkpoint, "a"), cpu_of(win, "a"));
        cpu_accounts_reset(&set);
        window_free(checkpoint);
        window_free(win);
    }
}

int main(void)
{
    RUN(test_a_large_account_is_exact_and_small_ones_share_their_samples);
    RUN(test_one_sample_does_not_stand_for_everything);
    RUN(test_an_account_is_large_by_its_samples_and_not_by_periods);
    RUN(test_a_long_job_leaves_short_ones_their_descriptions);
    RUN(test_jobs_beyond_the_allowance_share_the_stack_of_their_kind);
    RUN(test_the_total_is_the_accounts_and_what_they_took_of_the_spare);
    return 0;
}
