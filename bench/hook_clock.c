/* Listed before and after our plugin, it appends the time at each of srun's hooks to a file. */
#include <fcntl.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define PLUGIN(name) SPANK_PLUGIN(name, 1)
PLUGIN(NAME)

static int log_fd = -1;

static int note(const char *hook)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (log_fd >= 0)
        dprintf(log_fd, "%s %f\n", hook, now.tv_sec * 1e3 + now.tv_nsec / 1e6);
    return ESPANK_SUCCESS;
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    if (!spank_remote(spank) && argc == 1)
        log_fd = open(argv[0], O_WRONLY | O_APPEND | O_CLOEXEC);
    return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int argc, char **argv)
{
    (void)spank, (void)argc, (void)argv;
    return note("grant");
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    (void)spank, (void)argc, (void)argv;
    return note("release");
}
