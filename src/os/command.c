#include "os/command.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int command_run(char *const *words, char *const *environment, bool (*gives_up)(void))
{
    pid_t child;
    int error = posix_spawn(&child, words[0], NULL, NULL, words, environment);
    while (error == 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR && !gives_up()) {
    }
    return error;
}

bool command_may_run(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           (file.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

void exit_at_once(int status)
{
    _exit(status);
}
