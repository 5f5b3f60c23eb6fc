/* Each rank reports its node and FI_CXI_* variables; then all wait for the file argv[1]. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

/* mpiexec's own SLURMD_NODENAME replaces the rank's, so ask the proxy that started the rank. */
static const char *node_name(void)
{
    static const char prefix[] = "SLURMD_NODENAME=";
    char path[64], *entry = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "/proc/%d/environ", (int)getppid());
    FILE *file = fopen(path, "r");
    while (file && getdelim(&entry, &size, '\0', file) > 0)
        if (strncmp(entry, prefix, strlen(prefix)) == 0)
            return entry + strlen(prefix);
    /* The parent is slurmstepd, which users cannot read, or is outside the container. */
    static char host[256];
    gethostname(host, sizeof host - 1);
    return host;
}

int main(int argc, char **argv)
{
    static char line[BUFSIZ * 4];
    int one = 1, ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    setvbuf(stdout, line, _IOFBF, sizeof line); /* one write, so that lines do not mix */
    printf("TASK - ranks=%d node=%s", ranks, node_name());
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "FI_CXI_", 7) == 0)
            printf(" %s", *entry);
    printf("\n");
    fflush(stdout);

    while (argc > 1 && access(argv[1], F_OK) != 0)
        usleep(50000);
    return MPI_Finalize();
}
