#include "steps.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "internals.h"
#include "message.h"
#include "reporter.h"

struct step {
    struct ending ending;
    unsigned running; /* components */
    bool in_doubt;
};

struct component {
    const void *info;
    struct step *step;
};

/* Two of search.h's balanced trees. Nothing waits while the lock is held. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *components, *steps;

static void after_fork(void)
{
    pthread_mutex_init(&mutex, NULL);
    components = steps = NULL; /* another thread may have been changing them */
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

static int compare(uintmax_t a, uintmax_t b)
{
    return (a > b) - (a < b);
}

static int by_info(const void *left, const void *right)
{
    const struct component *a = left, *b = right;
    return compare((uintptr_t)a->info, (uintptr_t)b->info);
}

static int by_id(const void *left, const void *right)
{
    const struct ending *a = &((const struct step *)left)->ending;
    const struct ending *b = &((const struct step *)right)->ending;
    return a->job != b->job ? compare(a->job, b->job) : compare(a->step, b->step);
}

static bool number_after(const char *text, const char *label, uint32_t *number)
{
    if (!(text = strstr(text, label)))
        return false;
    text += strlen(label);
    return slingshot_parse_number(text, strspn(text, "0123456789"), number);
}

/*
 * Slurm's records have no public layout, but its log can name them: "JobId=47 StepId=3". An array's
 * element is "JobId=44_3(47)", and a component of the heterogeneous job 47 is "JobId=47+1(48)".
 * Returns false if the text has no job id. Without a step number, `step` is left as it is.
 */
static bool identify(struct ending *ending, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = vxstrfmt(format, arguments);
    va_end(arguments);
    if (!text)
        return false;

    bool found = number_after(text, strchr(text, '_') ? "(" : "JobId=", &ending->job);
    number_after(text, "StepId=", &ending->step);
    slurm_xfree((void **)&text);
    return found;
}

/* Returns the tree's equal of `key`, which is copied into it if there is none. NULL: no memory. */
static void *find_or_add(void **tree, const void *key, size_t size, comparison_fn_t order)
{
    void **node = tfind(key, tree, order);
    if (node)
        return *node;
    void *copy = malloc(size);
    if (copy && tsearch(memcpy(copy, key, size), tree, order))
        return copy;
    free(copy);
    return NULL;
}

void steps_add(const void *info, void *record)
{
    struct step first = {.ending = {.step = WHOLE_JOB, .began = time(NULL)}};
    if (!identify(&first.ending, "%pS", record) || first.ending.step >= SLURM_MAX_NORMAL_STEP_ID)
        return;

    pthread_mutex_lock(&mutex);
    struct step *step = find_or_add(&steps, &first, sizeof first, by_id);
    if (step) {
        /* A component that cannot be stored is counted too, so its step is never reported. */
        step->running++;
        find_or_add(&components, &(struct component){info, step}, sizeof(struct component),
                    by_info);
    }
    pthread_mutex_unlock(&mutex);
}

static uint32_t count_nodes(const char *node_list)
{
    void *hosts = slurm_hostlist_create(node_list);
    if (!hosts)
        return 0;
    int count = slurm_hostlist_count(hosts);
    slurm_hostlist_destroy(hosts);
    return (uint32_t)count;
}

static void remove_component(const void *info, bool completed, uint32_t nodes)
{
    pthread_mutex_lock(&mutex);
    struct component **node = tfind(&(struct component){.info = info}, &components, by_info);
    if (node) {
        struct component *component = *node;
        struct step *step = component->step;
        tdelete(component, &components, by_info);
        free(component);

        step->ending.nodes += nodes;
        step->in_doubt |= !completed;
        if (--step->running == 0) {
            if (!step->in_doubt)
                reporter_add(step->ending);
            tdelete(step, &steps, by_id);
            free(step);
        }
    }
    pthread_mutex_unlock(&mutex);
}

void steps_complete(const void *info, const char *node_list)
{
    remove_component(info, true, count_nodes(node_list));
}

void steps_forget(const void *info)
{
    remove_component(info, false, 0);
}

void steps_forget_all(void)
{
    pthread_mutex_lock(&mutex);
    tdestroy(components, free);
    tdestroy(steps, free);
    components = steps = NULL;
    pthread_mutex_unlock(&mutex);
}

void steps_complete_job(void *record)
{
    struct ending ending = {.step = WHOLE_JOB};
    if (identify(&ending, "%pJ", record))
        reporter_add(ending);
}
