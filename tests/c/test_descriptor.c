#include "check.h"

#include "os/descriptor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void test_our_eventfd_is_closed(void)
{
    descriptor_set set = {0};
    int fd = eventfd(0, 0);
    CHECK(descriptor_set_add(&set, fd));
    CHECK(descriptor_set_intact(&set));
    descriptor_set_close_all(&set);
    CHECK_EQ(close(fd), -1);
}

static void test_an_epoll_under_the_number_of_our_eventfd_is_left_alone(void)
{
    descriptor_set set = {0};
    int fd = eventfd(0, 0);
    CHECK(descriptor_set_add(&set, fd));
    close(fd);
    CHECK_EQ(epoll_create1(0), fd);
    CHECK(!descriptor_set_intact(&set));
    descriptor_set_close_all(&set);
    CHECK_EQ(close(fd), 0);
}

int main(void)
{
    RUN(test_our_eventfd_is_closed);
    RUN(test_an_epoll_under_the_number_of_our_eventfd_is_left_alone);
    return 0;
}
