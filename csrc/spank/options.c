/*
 * What srun's options say of a step that does not exist yet. A `require` step waits at that point,
 * and `srun --async` (Slurm 26.05) has no later hook. SPANK tells nothing so early, so this reads
 * srun's own options, through symbols that Slurm exports but does not declare. They are weak: a
 * Slurm without them still loads the plugin. The same symbols let srun change the launch, which is
 * all that reaches a node without the plugin.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "message.h"
#include "plugin.h"

extern char opt[] __attribute__((weak));
bool slurm_option_isset(void *options, const char *name) __attribute__((weak));
char *slurm_option_get(void *options, const char *name) __attribute__((weak));
int slurm_option_set(void *options, const char *name, const char *value, bool early)
    __attribute__((weak));
extern void *opt_list __attribute__((weak)); /* a copy of `opt` for each component, if several */
void slurm_xfree(void *pointer_to_pointer) __attribute__((weak));

/* A value of "N" or "MIN-MAX". Whatever else it is, the numbers are 0. */
struct range {
    uint32_t min, max;
};

static struct range read_option(const char *name)
{
    struct range range = {0, 0};
    char *text = slurm_option_get(opt, name);
    if (text) {
        size_t length = strcspn(text, "-");
        slingshot_parse_number(text, length, &range.min);
        slingshot_number(text[length] ? text + length + 1 : text, &range.max);
        slurm_xfree(&text);
    }
    return range;
}

static bool are_readable(void)
{
    return spank_context() == S_CTX_LOCAL && opt && slurm_option_isset && slurm_option_get &&
           slurm_xfree;
}

bool options_are_async(void)
{
    return SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0) && are_readable() &&
           slurm_option_isset(opt, "async");
}

bool options_make_step_in_job(void)
{
    return are_readable() && slurm_option_isset(opt, "jobid") &&
           !slurm_option_isset(opt, "interactive") && !slurm_option_isset(opt, "test-only") &&
           !slurm_option_isset(opt, "no-allocate");
}

bool options_other_cluster(char *name, size_t size)
{
    char *text = slurm_option_get(opt, "clusters");
    bool given = text && text[0];
    if (given)
        snprintf(name, size, "%s", text);
    slurm_xfree(&text);
    return given;
}

static char **command_line;

/* glibc calls a library's constructors with the program's arguments. */
__attribute__((constructor)) static void keep_command_line(int argc, char **argv)
{
    command_line = argv;
}

/* What was typed for the job: the value of --jobid, or of its one abbreviation, or the variable. */
static const char *job_as_typed(uint32_t job)
{
    for (char **word = command_line; word && *word; word++) {
        size_t length = strcspn(*word, "=");
        if (length < strlen("--jobi") || strncmp(*word, "--jobid", length) != 0)
            continue;
        const char *value = (*word)[length] ? *word + length + 1 : word[1];
        if (value && strtoul(value, NULL, 10) == job)
            return value;
    }
    return getenv("SLURM_JOB_ID");
}

/* The element's own job id, or 0. srun is about to ask slurmctld the very same. */
static uint32_t look_up_element(uint32_t array, uint32_t index)
{
    uint32_t job = 0;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
    slurm_step_id_t id = SLURM_STEP_ID_INITIALIZER;
    list_t *found = NULL;
    id.job_id = array;
    id.step_id = index;
    if (slurm_het_job_lookup(id, &found) == SLURM_SUCCESS && found) {
        list_itr_t *each = slurm_list_iterator_create(found);
        const resource_allocation_response_msg_t *first = slurm_list_next(each);
        job = first ? first->step_id.job_id : 0;
        slurm_list_destroy(found);
    }
#endif
    return job;
}

/* Of --jobid=44_3, Slurm's option gives only 44, which is the id of another of the elements. */
uint32_t options_job(void)
{
    char cluster[2], *text = slurm_option_get(opt, "jobid");
    uint32_t job = text ? (uint32_t)strtol(text, NULL, 10) : 0; /* Slurm prints it as signed */
    slurm_xfree(&text);

    char *rest;
    const char *typed = job_as_typed(job);
    if (!typed || strtoul(typed, &rest, 10) != job || *rest != '_')
        return job;
    if (options_other_cluster(cluster, sizeof cluster))
        return 0; /* srun has not yet turned to that cluster's slurmctld */
    return look_up_element(job, (uint32_t)strtoul(rest + 1, NULL, 10));
}

uint32_t options_most_nodes(void)
{
    struct range nodes = read_option("nodes");
    if (nodes.max)
        return nodes.max;
    if (slurm_option_isset(opt, "ntasks"))
        return read_option("ntasks").min;
    return slurm_option_isset(opt, "nodelist") ? nodes.min : UINT32_MAX;
}

/* A job's environment supplies --nodes, so slurmctld is asked only from outside. */
bool options_job_is_below(uint32_t nodes)
{
    char cluster[2];
    if (nodes < 2 || read_option("nodes").max || options_other_cluster(cluster, sizeof cluster))
        return false;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
    slurm_step_id_t job = SLURM_STEP_ID_INITIALIZER;
    job.job_id = options_job();
#else
    uint32_t job = options_job();
#endif
    job_info_msg_t *found;
    if (slurm_load_job(&found, job, SHOW_ALL) != SLURM_SUCCESS)
        return false;
    uint64_t total = 0;
    for (uint32_t i = 0; i < found->record_count; i++)
        total += found->job_array[i].num_nodes;
    slurm_free_job_info_msg(found);
    return total < nodes;
}

const char *options_command(void)
{
    char **word = command_line;
    for (int i = 0; word && *word && i < optind; i++)
        word++;
    return word ? *word : NULL;
}

static void change_each_component(void (*change)(void *options, const char *text), const char *text)
{
    if (!are_readable() || !slurm_option_set)
        return;
    if (!&opt_list || !opt_list) {
        change(opt, text);
        return;
    }
    void *components = slurm_list_iterator_create(opt_list), *options;
    while ((options = slurm_list_next(components)))
        change(options, text);
    slurm_list_iterator_destroy(components);
}

/*
 * The names come first, as srun stops at NONE. They come again last only to override the user's
 * NAME=VALUE, since an unpaired quote in any value would swallow them.
 */
static void add_exports(void *options, const char *names)
{
    char *theirs = slurm_option_get(options, "export"), *all;
    bool sets_ours = theirs && strstr(theirs, "FI_CXI_");
    if (asprintf(&all, "%s%s%s%s", names, theirs ? theirs : "ALL", sets_ours ? "," : "",
                 sets_ours ? names : "") > 0) {
        slurm_option_set(options, "export", all, false);
        free(all);
    }
    slurm_xfree(&theirs);
}

void options_export(const char *names)
{
    change_each_component(add_exports, names);
}

static void set_task_prolog(void *options, const char *program)
{
    slurm_option_set(options, "task-prolog", program, false);
}

/* A task whose prolog fails never starts. Unlike its command, that holds for --multi-prog too. */
void options_fail_tasks(void)
{
    change_each_component(set_task_prolog, "/bin/false");
}
