/* Stands in for squeue and scontrol, answering from the file that fake_slurm.py writes.
 *
 * Each line of that file is "KIND ID LEADER TEXT". Any query that the daemon is not known to
 * make fails, so that a change there cannot go unnoticed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOBS                                                                                       \
    "squeue --noheader --all --local --states=all --Format=JobID:|,HetJobID:|,UserID:|,State:|,"   \
    "NumNodes:|,RestartCnt:|,EndTime:|,Cluster:|,Licenses:"
#define STEPS "squeue --noheader --all --local --steps --Format=JobID:|,StepID:"

static const struct query {
    const char *command, *selector;
    char kind;
    const char *if_unknown;
} queries[] = {
    {"scontrol show config", NULL, 'c', NULL},
    {"scontrol --oneliner show licenses", NULL, 'l', NULL},
    {JOBS, " --jobs=", 'j', "slurm_load_jobs error: Invalid job id specified"},
    {STEPS, " --jobs=", 's', NULL},
    {"scontrol --oneliner --all --local show job", " ", 'd',
     "slurm_load_jobs error: Invalid job id specified"},
    {"scontrol --oneliner --all --local show step", " ", 'm', NULL},
};

static unsigned long ids[1024];
static size_t id_count;

static int fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    return 1;
}

static int is_selected(unsigned long id, unsigned long leader)
{
    for (size_t i = 0; i < id_count; i++)
        if (ids[i] == id || ids[i] == leader)
            return 1;
    return id_count == 0;
}

static int answer(const struct query *query)
{
    struct stat status;
    int log = open(FOLDER "/queries", O_WRONLY | O_APPEND);
    int file = open(FOLDER "/state", O_RDONLY);
    if (log < 0 || write(log, &query->kind, 1) != 1 || file < 0 || fstat(file, &status))
        return fail("error: the stand-in cannot use " FOLDER);
    char *line = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (line == MAP_FAILED)
        return fail("error: the stand-in cannot map its state");
    if (*line == '!')
        return fail("slurm_load_jobs error: Unable to contact slurm controller (connect failure)");

    int found = 0;
    for (char *end = line + status.st_size, *next; line < end; line = next) {
        next = (char *)memchr(line, '\n', end - line) + 1;
        if (*line != query->kind)
            continue;
        char *text;
        unsigned long id = strtoul(line + 2, &text, 10);
        if (is_selected(id, strtoul(text, &text, 10))) {
            fwrite(text + 1, 1, next - text - 1, stdout);
            found = 1;
        }
    }
    return !found && id_count == 1 && query->if_unknown ? fail(query->if_unknown) : 0;
}

int main(int argc, char **argv)
{
    static char command[16384], output[65536];
    size_t used = snprintf(command, sizeof command, "%s", basename(argv[0]));
    for (int i = 1; i < argc && used < sizeof command; i++)
        used += snprintf(command + used, sizeof command - used, " %s", argv[i]);
    setvbuf(stdout, output, _IOFBF, sizeof output);

    for (const struct query *query = queries; query < (&queries)[1]; query++) {
        if (strncmp(command, query->command, strlen(query->command)))
            continue;
        char *rest = command + strlen(query->command);
        if (query->selector && !strncmp(rest, query->selector, strlen(query->selector))) {
            rest += strlen(query->selector) - 1;
            do
                ids[id_count++] = strtoul(rest + 1, &rest, 10);
            while (*rest == ',' && id_count < sizeof ids / sizeof *ids);
        }
        if (!*rest)
            return answer(query);
    }
    fprintf(stderr, "error: the stand-in does not know the query: %s\n", command);
    return 1;
}
