#include "sampler/cpu_accounts.h"

#include "base/clamp.h"
#include "base/hash.h"
#include "capture/labels.h"
#include "profile/keys.h"

enum {
    MAX_JOB_ACCOUNTS = 16384,
    MAX_ACCOUNTS = 2 * MAX_JOB_ACCOUNTS,
    SAMPLES_TO_STAND_ALONE = 8,
    SAMPLES_FOR_A_POOL = 32,
    SAMPLES_FOR_A_KIND_IN_SHORT_WINDOWS = 1,
    MAX_DESCRIBED_OF_A_KIND = 1024,
    MAX_SCALE = 8, /* for one sample; many are a fair picture, and may be scaled further */
};

/* The first three accounts. A pool always comes before its members. */
enum {
    POOL_OF_ALL = ACCOUNT_NONE + 1,
    POOL_OF_ENDED,
    FIRST_KEYED,
};

typedef struct {
    int64_t cpu_ns;
    int64_t weight_ns;
    int64_t samples;
    int64_t ended; /* threads */
} totals;

typedef struct {
    int64_t cpu_ns;
    account_id pool;
    stack_id stack;       /* a kind of job's, which serves its members; STACK_OVERFLOW for none */
    labels_id labels;     /* LABELS_NONE until it is described */
    int64_t described;    /* a pool's members */
    int64_t described_ns; /* and their CPU at that moment */
    bool is_pool;
    bool has_ended;

    /* Worked out anew by each settlement. */
    account_id settled_in;
    totals own;
    totals group;     /* of the accounts that are settled in this one */
    int64_t share_ns; /* what is left to give to its group's samples */
    int64_t rest_ns;  /* and to <unattributed> */
} account;

static account *account_at(const cpu_accounts *set, account_id id)
{
    return &BUFFER_ITEMS(set->accounts, account)[id];
}

size_t cpu_accounts_count(const cpu_accounts *set)
{
    return BUFFER_COUNT(set->accounts, account);
}

static account_id find_or_add(cpu_accounts *set, uint64_t key, account wanted, size_t cap)
{
    static const account first[FIRST_KEYED] = {[POOL_OF_ALL].is_pool = true,
                                               [POOL_OF_ENDED].is_pool = true};
    account_id id;
    key >>= 1;
    if (id_memo_get(&set->by_key, key, &id)) {
        return id;
    }
    if (set->accounts.size == 0 && !buffer_append(&set->accounts, first, sizeof first)) {
        return ACCOUNT_NONE;
    }
    size_t count = cpu_accounts_count(set);
    return count < cap && buffer_append(&set->accounts, &wanted, sizeof wanted)
               ? id_memo_put(&set->by_key, key, (account_id)count)
               : wanted.pool;
}

account_id account_of_thread(cpu_accounts *set, uint64_t thread_id)
{
    return find_or_add(set, hash_mix(0, thread_id), (account){.pool = POOL_OF_ALL}, MAX_ACCOUNTS);
}

account_id account_of_job(cpu_accounts *set, job_group group)
{
    account_id kind = find_or_add(set, group.kind, (account){.pool = POOL_OF_ALL, .is_pool = true},
                                  MAX_JOB_ACCOUNTS);
    return find_or_add(set, hash_mix(group.kind, group.submitter), (account){.pool = kind},
                       MAX_JOB_ACCOUNTS);
}

void account_add(cpu_accounts *set, account_id id, int64_t cpu_ns)
{
    if (id != ACCOUNT_NONE) {
        account_at(set, id)->cpu_ns += cpu_ns;
    }
}

void account_set_labels(cpu_accounts *set, account_id id, labels_id labels)
{
    if (id != ACCOUNT_NONE && !account_at(set, id)->is_pool) {
        account_at(set, id)->labels = labels;
    }
}

void account_set_stack_of_kind(cpu_accounts *set, account_id id, stack_id stack)
{
    if (id != ACCOUNT_NONE && account_at(set, id)->pool >= FIRST_KEYED) {
        account_at(set, account_at(set, id)->pool)->stack = stack;
    }
}

bool account_claim_description(cpu_accounts *set, account_id id, int64_t period_ns)
{
    const account *a = id != ACCOUNT_NONE ? account_at(set, id) : NULL;
    if (a == NULL || a->is_pool || a->labels != LABELS_NONE) {
        return false;
    }
    account *kind = account_at(set, a->pool);
    if (a->cpu_ns >= SAMPLES_TO_STAND_ALONE * period_ns) {
        return true;
    }
    /* With a margin, as a timer's sample stands for four periods where ticks are fast. */
    if (kind->described >= MAX_DESCRIBED_OF_A_KIND ||
        kind->described_ns >= period_ns * 4 * SAMPLES_FOR_A_POOL) {
        return false;
    }
    kind->described++;
    kind->described_ns += a->cpu_ns;
    return true;
}

void account_note_ended(cpu_accounts *set, account_id id)
{
    if (id != ACCOUNT_NONE && !account_at(set, id)->is_pool) {
        account_at(set, id)->has_ended = true;
        account_at(set, id)->pool = POOL_OF_ENDED;
    }
}

static void add_totals(totals *to, const totals *more)
{
    *to = (totals){to->cpu_ns + more->cpu_ns, to->weight_ns + more->weight_ns,
                   to->samples + more->samples, to->ended + more->ended};
}

/* What threads used after their clocks were last read, as far as their samples suggest. */
static int64_t unread_ns(const totals *group, int64_t period_ns)
{
    return clamp(group->weight_ns - group->cpu_ns, 0, group->ended * period_ns);
}

static void count_sample(void *context, account_id id, int64_t *values)
{
    totals *own = &account_at(context, id)->own;
    own->weight_ns += values[VALUE_CPU_TIME];
    own->samples += values[VALUE_CPU_SAMPLES];
}

/* A timer's sample can stand for several periods. */
static int64_t mean_weight_ns(const cpu_accounts *set, int64_t period_ns)
{
    totals all = {.weight_ns = period_ns, .samples = 1};
    for (account_id id = POOL_OF_ALL; id < cpu_accounts_count(set); id++) {
        add_totals(&all, &account_at(set, id)->own);
    }
    return all.weight_ns / all.samples;
}

/* In a window of a second, few kinds of job could reach the usual number, and most of their CPU
 * would be unattributed. Whoever asks for such windows sums several. */
static int64_t least_samples(const cpu_accounts *set, account_id id)
{
    if (!account_at(set, id)->is_pool) {
        return SAMPLES_TO_STAND_ALONE;
    }
    return set->has_short_windows && id >= FIRST_KEYED ? SAMPLES_FOR_A_KIND_IN_SHORT_WINDOWS
                                                       : SAMPLES_FOR_A_POOL;
}

/* Each account is settled in the first of itself and its pools that is large enough, or else
 * alone. */
static void form_groups(cpu_accounts *set, int64_t weight_ns)
{
    size_t count = cpu_accounts_count(set);
    for (account_id id = (account_id)count - 1; id > ACCOUNT_NONE; id--) {
        account *a = account_at(set, id);
        add_totals(&a->group, &a->own);
        int64_t least_ns = least_samples(set, id) * weight_ns;
        if (a->group.cpu_ns + unread_ns(&a->group, weight_ns) >= least_ns) {
            a->settled_in = id;
        } else if (a->pool != ACCOUNT_NONE) {
            add_totals(&account_at(set, a->pool)->group, &a->group);
        }
    }
    for (account_id id = POOL_OF_ALL; id < count; id++) {
        account *a = account_at(set, id);
        a->settled_in = a->settled_in == id ? id : account_at(set, a->pool)->settled_in;
    }
    for (account_id id = POOL_OF_ALL; id < count; id++) {
        account *a = account_at(set, id);
        if (a->settled_in == ACCOUNT_NONE) {
            a->settled_in = id;
            a->group = a->own;
        }
    }
}

/* Takes the share that `part` is of *whole from *left. Rounding errors do not add up this way. */
static int64_t take_share(int64_t *left, int64_t *whole, int64_t part)
{
    int64_t share =
        part >= *whole ? *left : (int64_t)((double)*left * (double)part / (double)*whole);
    share = clamp(share, 0, *left);
    *left -= share;
    *whole -= part;
    return share;
}

static int64_t decide_shares(cpu_accounts *set, int64_t period_ns, int64_t spare_ns)
{
    size_t count = cpu_accounts_count(set);
    int64_t claimed_ns = 0;
    for (account_id id = POOL_OF_ALL; id < count; id++) {
        const account *a = account_at(set, id);
        claimed_ns += a->settled_in == id ? unread_ns(&a->group, period_ns) : 0;
    }
    int64_t given_ns = clamp(spare_ns, 0, claimed_ns);
    int64_t left_ns = given_ns;
    for (account_id id = POOL_OF_ALL; id < count; id++) {
        account *a = account_at(set, id);
        if (a->settled_in == id) {
            int64_t cpu_ns = a->group.cpu_ns +
                             take_share(&left_ns, &claimed_ns, unread_ns(&a->group, period_ns));
            double most_ns = (double)a->group.weight_ns * (double)(MAX_SCALE + a->group.samples);
            a->share_ns = (double)cpu_ns < most_ns ? cpu_ns : (int64_t)most_ns;
            a->rest_ns = cpu_ns - a->share_ns;
        }
    }
    return given_ns;
}

static void scale_sample(void *context, account_id id, int64_t *values)
{
    account *a = account_at(context, account_at(context, id)->settled_in);
    values[VALUE_CPU_TIME] = take_share(&a->share_ns, &a->group.weight_ns, values[VALUE_CPU_TIME]);
}

static void add_unattributed(cpu_accounts *set, window *win)
{
    for (account_id id = POOL_OF_ALL; id < cpu_accounts_count(set); id++) {
        const account *member = account_at(set, id);
        account *a = account_at(set, member->settled_in);
        int64_t cpu_ns = member->own.cpu_ns > 0
                             ? take_share(&a->rest_ns, &a->group.cpu_ns, member->own.cpu_ns)
                             : 0;
        if (cpu_ns > 0) {
            stack_id stack = (member->is_pool ? member : account_at(set, member->pool))->stack;
            sample unsampled = {
                .stack = stack != STACK_OVERFLOW ? stack : marker_stack(win, MARKER_UNATTRIBUTED),
                .labels = member->labels != LABELS_NONE ? member->labels
                                                        : labels_of_state(win, STATE_UNKNOWN),
                .values[VALUE_CPU_TIME] = cpu_ns,
            };
            window_add(win, GROUP_TIME, &unsampled);
        }
    }
}

int64_t cpu_accounts_settle(cpu_accounts *set, window *win, int64_t period_ns, int64_t spare_ns)
{
    if (cpu_accounts_count(set) == 0) {
        return 0;
    }
    /* A job can end after the last reading of its thread's clock, and so take more than it has. */
    int64_t overdrawn_ns = 0;
    for (account_id id = ACCOUNT_NONE; id < cpu_accounts_count(set); id++) {
        account *a = account_at(set, id);
        overdrawn_ns -= a->cpu_ns < 0 ? a->cpu_ns : 0;
        a->own = (totals){.cpu_ns = a->cpu_ns > 0 ? a->cpu_ns : 0, .ended = a->has_ended};
        a->group = (totals){0};
        a->settled_in = ACCOUNT_NONE;
    }
    window_visit_accounts(win, count_sample, set);
    form_groups(set, mean_weight_ns(set, period_ns));
    int64_t given_ns = decide_shares(set, period_ns, spare_ns - overdrawn_ns);
    window_visit_accounts(win, scale_sample, set);
    add_unattributed(set, win);
    return overdrawn_ns + given_ns;
}

void cpu_accounts_reset(cpu_accounts *set)
{
    buffer_free(&set->accounts);
    addr_map_free(&set->by_key);
}
