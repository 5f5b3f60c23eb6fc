/* stopwatch FILE COMMAND...: writes the command's milliseconds and peak resident KiB to FILE.
 *
 * Python cannot do this itself: Linux starts a child's peak at the size of its parent.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    double start = now_ms();
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0)
        return perror("stopwatch"), 1;
    double elapsed = now_ms() - start;

    FILE *file = fopen(argv[1], "w");
    if (!file || fprintf(file, "%f %ld\n", elapsed, usage.ru_maxrss) < 0 || fclose(file))
        return perror(argv[1]), 1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
