/* Stands in for squeue and scontrol, answering from the file that fake_slurm.py writes.
 *
 * Each line of that file is "KIND ID LEADER TEXT". A job's TEXT holds the FIELDS, each followed by
 * a tab; in any other, "@" ends a time. Any query that the daemon is not known to make fails, so
 * that a change there cannot go unnoticed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOBS "squeue --noheader --all --local --states=all"
#define STEPS "squeue --noheader --all --local --steps --Format=JobID:|,StepID:"

static const struct query {
    const char *command, *selector;
    char kind;
    const char *if_unknown;
} queries[] = {
    {"scontrol show config", NULL, 'c', NULL},
    {"scontrol --oneliner show licenses", NULL, 'l', NULL},
    {"scontrol --oneliner show reservations", NULL, 'r', NULL},
    {JOBS, " --jobs=", 'j', "slurm_load_jobs error: Invalid job id specified"},
    {STEPS, " --jobs=", 's', NULL},
    {"scontrol --oneliner --all --local show job", " ", 'd',
     "slurm_load_jobs error: Invalid job id specified"},
    {"scontrol --oneliner --all --local show step", " ", 'm', NULL},
};

static const char *const fields[] = {FIELDS};
#define FIELD_COUNT (sizeof fields / sizeof *fields)

static struct column {
    size_t field;
    const char *suffix;
} columns[64];
static size_t column_count;
static const char *time_suffix = "";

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

/* Reads NAME:SUFFIX,NAME:SUFFIX... */
static int read_format(char *format)
{
    for (char *name; (name = strsep(&format, ",")); column_count++) {
        char *colon = strchr(name, ':');
        if (!colon || column_count == sizeof columns / sizeof *columns)
            return 0;
        *colon = '\0';
        size_t field = 0;
        while (field < FIELD_COUNT && strcmp(fields[field], name))
            field++;
        if (field == FIELD_COUNT)
            return 0;
        columns[column_count] = (struct column){field, colon + 1};
    }
    return column_count > 0;
}

static void print_job(const char *text)
{
    const char *starts[FIELD_COUNT + 1] = {text};
    for (size_t i = 0; i < FIELD_COUNT; i++)
        starts[i + 1] = (const char *)rawmemchr(starts[i], '\t') + 1;
    for (const struct column *column = columns; column < columns + column_count; column++) {
        const char *const *start = starts + column->field;
        fwrite_unlocked(start[0], 1, start[1] - start[0] - 1, stdout);
        fputs_unlocked(column->suffix, stdout);
    }
    putchar_unlocked('\n');
}

static void print_line(const char *text, const char *end)
{
    for (; text < end; text++)
        if (*text == '@')
            fputs_unlocked(time_suffix, stdout);
        else
            putchar_unlocked(*text);
}

static void be_slow(void)
{
    unsigned microseconds;
    FILE *file = fopen(FOLDER "/delay", "r");
    if (file && fscanf(file, "%u", &microseconds) == 1)
        usleep(microseconds);
}

static int answer(const struct query *query)
{
    if (query->kind == 'j' && !read_format(getenv("SQUEUE_FORMAT2")))
        return fail("error: Invalid job format specification");
    const char *time_format = getenv("SLURM_TIME_FORMAT");
    if (time_format && !strncmp(time_format, "%s", 2))
        time_suffix = time_format + 2;

    be_slow();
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
            if (query->kind == 'j')
                print_job(text + 1);
            else
                print_line(text + 1, next);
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
