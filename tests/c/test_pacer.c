/* The pacer against a simulated sampler whose ticks cost what the test says. */
#include "check.h"
#include "os/clock.h"
#include "recorder/pacer.h"

typedef struct {
    pacer pacer;
    int64_t now_ns;
    int64_t cpu_ns;
} simulation;

typedef struct {
    double rate;
    double overhead;
} outcome;

static simulation start(double rate, double max_overhead)
{
    simulation s = {.now_ns = NS_PER_S};
    pacer_start(&s.pacer, (pace){rate, max_overhead}, false, s.now_ns);
    return s;
}

static outcome run_for(simulation *s, int seconds, int64_t tick_us)
{
    int64_t end_ns = s->now_ns + (seconds * NS_PER_S);
    double ticks = 0;
    for (; s->pacer.deadline_ns < end_ns; ticks += 1) {
        s->now_ns = s->pacer.deadline_ns + (tick_us * NS_PER_US);
        s->cpu_ns += tick_us * NS_PER_US;
        int64_t step_ns = s->pacer.is_coarse ? 10 * NS_PER_MS : 1;
        pacer_advance(&s->pacer, s->now_ns, s->cpu_ns / step_ns * step_ns);
    }
    return (outcome){ticks / seconds, ticks * (double)tick_us / 1e6 / seconds};
}

static bool is_near(double value, double expected)
{
    return value > 0.95 * expected && value < 1.05 * expected;
}

static void test_cheap_ticks_come_at_the_rate(void)
{
    simulation s = start(100, 0.02);
    CHECK(is_near(run_for(&s, 20, 50).rate, 100));
    CHECK(is_near(s.pacer.measured_rate, 100));
}

static void test_the_rate_gives_way_to_the_budget_and_recovers(void)
{
    simulation s = start(100, 0.02);
    run_for(&s, 15, 500);
    outcome dear = run_for(&s, 20, 500);
    CHECK(is_near(dear.overhead, 0.02));
    CHECK(is_near(dear.rate, 40));
    run_for(&s, 1, 50);
    CHECK(is_near(run_for(&s, 5, 50).rate, 100));
}

static void test_the_rate_never_falls_below_20_hz_or_rises_to_it(void)
{
    simulation s = start(100, 0.02);
    run_for(&s, 2, 5000);
    CHECK(is_near(run_for(&s, 30, 5000).rate, 20));
    s = start(5, 0.001);
    CHECK(is_near(run_for(&s, 200, 5000).rate, 5));
}

static void test_the_budget_holds_with_coarse_clocks_whatever_a_tick_costs(void)
{
    for (int64_t tick_us = 50; tick_us < 15000; tick_us += tick_us / 2) {
        simulation s = {.now_ns = NS_PER_S};
        pacer_start(&s.pacer, (pace){100, 0.02}, true, s.now_ns);
        run_for(&s, 15, tick_us);
        outcome settled = run_for(&s, 200, tick_us);
        CHECK(settled.overhead < 0.021);
        CHECK(settled.rate > 95 || settled.overhead > 0.018);
    }
}

static void test_after_a_freeze_even_a_brief_run_gets_its_share_of_ticks(void)
{
    simulation s = start(100, 0);
    double ticks = 0;
    for (int i = 0; i < 100000; i++) {
        pacer_resume(&s.pacer, s.now_ns);
        ticks += s.pacer.deadline_ns < s.now_ns + (2 * NS_PER_MS);
    }
    CHECK(is_near(ticks, 20000));
}

static void test_no_budget_holds_the_rate(void)
{
    simulation s = start(100, 0);
    CHECK(is_near(run_for(&s, 20, 2000).rate, 100));
}

static void test_one_dear_tick_costs_no_rate(void)
{
    simulation s = start(100, 0.02);
    s.cpu_ns += 300 * NS_PER_MS;
    CHECK(is_near(run_for(&s, 3, 50).rate, 100));
}

static void test_a_pause_is_not_made_up_for(void)
{
    simulation s = start(100, 0);
    s.now_ns += 10 * NS_PER_S;
    pacer_advance(&s.pacer, s.now_ns, 0);
    CHECK(s.pacer.deadline_ns >= s.now_ns + (5 * NS_PER_MS));
}

int main(void)
{
    RUN(test_cheap_ticks_come_at_the_rate);
    RUN(test_the_rate_gives_way_to_the_budget_and_recovers);
    RUN(test_the_rate_never_falls_below_20_hz_or_rises_to_it);
    RUN(test_the_budget_holds_with_coarse_clocks_whatever_a_tick_costs);
    RUN(test_after_a_freeze_even_a_brief_run_gets_its_share_of_ticks);
    RUN(test_no_budget_holds_the_rate);
    RUN(test_one_dear_tick_costs_no_rate);
    RUN(test_a_pause_is_not_made_up_for);
    return 0;
}
