#include "mpirun.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "message.h"

/* A carrier, so that the values are checked as the nodes will check them. */
static char noted[CARRIER_SIZE];

static const char *value_of(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

void mpirun_note_variables(void)
{
    snprintf(noted, sizeof noted,
             "v=1\nverdict=granted\nname=%s\ntoken=%s\nurl=%s\ncacert=%s\naddrs=%s\nmin_nodes=%s\n"
             "step=%s\n",
             value_of("FI_CXI_COLL_JOB_ID"), value_of("FI_CXI_COLL_MCAST_TOKEN"),
             value_of("FI_CXI_COLL_FABRIC_MGR_URL"), value_of("FI_CXI_COLL_FABRIC_MGR_CACERT"),
             value_of("FI_CXI_HWCOLL_ADDRS_PER_JOB"), value_of("FI_CXI_HWCOLL_MIN_NODES"),
             value_of(CARRIER_STEP_VARIABLE));
}

bool mpirun_is_daemon(const char *command)
{
    const char *name = command ? basename(command) : "";
    return strcmp(name, "orted") == 0 || strcmp(name, "prted") == 0;
}

bool mpirun_take_grant(struct slingshot_grant *grant, char step[CARRIER_STEP_SIZE])
{
    if (carrier_parse(noted, grant) == VERDICT_GRANTED)
        carrier_step(noted, step);
    return step[0];
}

void mpirun_repeat(const char *line)
{
    struct stat ours, null;
    if (fstat(STDERR_FILENO, &ours) != 0 || stat("/dev/null", &null) != 0 ||
        !S_ISCHR(ours.st_mode) || ours.st_rdev != null.st_rdev)
        return;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)getppid());
    int theirs = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (theirs >= 0) {
        dprintf(theirs, "srun: %s\n", line);
        close(theirs);
    }
}

/* Under salloc, mpirun's own host may be none of the job's. */
uint32_t mpirun_nodes(uint32_t step_nodes)
{
    uint32_t job_nodes = UINT32_MAX;
    slingshot_number(getenv("SLURM_JOB_NUM_NODES"), &job_nodes);
    return step_nodes < job_nodes ? step_nodes + 1 : job_nodes;
}
