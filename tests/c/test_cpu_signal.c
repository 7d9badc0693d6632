#include "check.h"

#include "os/cpu_signal.h"

static void test_each_architecture_has_its_own_first_safe_version(void)
{
    CHECK(!kernel_has_safe_timers("x86_64", "5.9.16"));
    CHECK(kernel_has_safe_timers("x86_64", "5.10.0"));
    CHECK(!kernel_has_safe_timers("aarch64", "5.15.0"));
    CHECK(!kernel_has_safe_timers("aarch64", "6.0.19"));
    CHECK(kernel_has_safe_timers("aarch64", "6.1.0"));
}

static void test_versions_are_compared_as_numbers(void)
{
    CHECK(!kernel_has_safe_timers("x86_64", "4.19.325"));
    CHECK(!kernel_has_safe_timers("x86_64", "5.4.291"));
    CHECK(kernel_has_safe_timers("x86_64", "6.0"));
    CHECK(kernel_has_safe_timers("x86_64", "10.0.1"));
    CHECK(kernel_has_safe_timers("aarch64", "7.0.0"));
}

static void test_a_distributions_suffix_does_not_count(void)
{
    CHECK(kernel_has_safe_timers("x86_64", "5.15.167.4-microsoft-standard-WSL2"));
    CHECK(kernel_has_safe_timers("x86_64", "5.10-rc1"));
    CHECK(kernel_has_safe_timers("aarch64", "6.1.112-124.190.amzn2023.aarch64"));
    CHECK(!kernel_has_safe_timers("x86_64", "4.18.0-553.16.1.el8_10.x86_64"));
    CHECK(!kernel_has_safe_timers("x86_64", "5-10"));
}

static void test_what_is_unknown_is_unsafe(void)
{
    const char *machines[] = {"i686", "armv7l", "aarch64_be", "ppc64le", "riscv64", "s390x", ""};
    for (size_t i = 0; i < sizeof machines / sizeof *machines; i++) {
        CHECK(!kernel_has_safe_timers(machines[i], "6.12.0"));
    }
    const char *releases[] = {"", ".", "5", "5.", "linux-6.12", "-6.12"};
    for (size_t i = 0; i < sizeof releases / sizeof *releases; i++) {
        CHECK(!kernel_has_safe_timers("x86_64", releases[i]));
    }
}

int main(void)
{
    RUN(test_each_architecture_has_its_own_first_safe_version);
    RUN(test_versions_are_compared_as_numbers);
    RUN(test_a_distributions_suffix_does_not_count);
    RUN(test_what_is_unknown_is_unsafe);
    return 0;
}
