/*
 * Stands in for slurmctld: it exports what the switch plugin takes from Slurm, loads the plugin,
 * and makes the calls that its standard input names. A record is the text that Slurm would print.
 *
 * usage: switch_driver PLUGIN PLUGIN_DIR PLUGSTACK
 */
#include <dlfcn.h>
#include <slurm/slurm.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

slurm_conf_t slurm_conf;

char *vxstrfmt(const char *format, va_list arguments)
{
    (void)format;
    return strdup(va_arg(arguments, const char *));
}

char *get_extra_conf_path(const char *name)
{
    return strdup(name);
}

void slurm_xfree(void **pointer)
{
    free(*pointer);
}

/* A node list is its own count, in decimal. */
typedef __typeof__(slurm_hostlist_create(NULL)) hosts;

hosts slurm_hostlist_create(const char *list)
{
    return (hosts)strdup(list);
}

int slurm_hostlist_count(hosts list)
{
    return atoi((char *)list);
}

void slurm_hostlist_destroy(hosts list)
{
    free(list);
}

void slurm_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stdout);
    vprintf(format, arguments);
    puts("");
    funlockfile(stdout);
    va_end(arguments);
}

void slurm_info(const char *format, ...)
{
    puts(format);
}

void slurm_debug(const char *format, ...)
{
    (void)format;
}

void *plugin_load_and_link(const char *type, ...)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/switch_%s.so", slurm_conf.plugindir, strchr(type, '/') + 1);
    return dlopen(path, RTLD_LAZY);
}

void plugin_unload(void *handle)
{
    dlclose(handle);
}

static void *plugin, *components[16];
#define CALL(type, name) ((type)dlsym(plugin, name))

static void end_job(const char *record)
{
    CALL(void (*)(const char *), "switch_p_job_complete")(record);
}

static void obey(const char *verb, char *rest)
{
    char *text;
    long number = strtol(rest, &text, 10);
    text += *text == ' ';

    if (strcmp(verb, "init") == 0) {
        int status = CALL(int (*)(void), "init")();
        printf("init %d %x\n", status, *CALL(uint32_t *, "plugin_id"));
    } else if (strcmp(verb, "fini") == 0) {
        CALL(void (*)(void), "fini")();
    } else if (strcmp(verb, "restore") == 0) {
        CALL(int (*)(bool), "switch_p_restore")(true);
    } else if (strcmp(verb, "build") == 0) {
        CALL(int (*)(void **, void *, char *), "switch_p_stepinfo_build")(&components[number], NULL,
                                                                          text);
    } else if (strcmp(verb, "complete") == 0) {
        CALL(int (*)(void *, char *), "switch_p_job_step_complete")(components[number], text);
        CALL(void (*)(void *), "switch_p_stepinfo_free")(components[number]);
    } else if (strcmp(verb, "free") == 0) {
        CALL(void (*)(void *), "switch_p_stepinfo_free")(components[number]);
    } else if (strcmp(verb, "end") == 0) {
        while (number-- > 0)
            end_job(text);
    } else if (strcmp(verb, "call") == 0) {
        /* Every parameter is an integer or a pointer, so surplus arguments do no harm. */
        static char record[] = "JobId=1";
        static void *first[1] = {NULL};
        typedef int any(void *, char *, void *, long, long, long, long);
        bool takes_record = strstr(text, "job_complete"), takes_number = strstr(text, "_fini");
        void *argument = takes_record ? record : takes_number ? (void *)1 : (void *)first;
        printf("returned %d\n", CALL(any *, text)(argument, record, NULL, 4, 5, 6, 7));
    } else if (strcmp(verb, "fork") == 0 && fork() != 0) {
        wait(NULL); /* the child takes the commands from here on */
        _exit(0);
    }
}

int main(int argc, char **argv)
{
    char line[512];
    if (argc != 4 || !(plugin = dlopen(argv[1], RTLD_NOW)))
        return fprintf(stderr, "%s\n", dlerror());
    slurm_conf = (slurm_conf_t){.plugindir = argv[2], .plugstack = argv[3], .cluster_name = "prod"};
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (fgets(line, sizeof line, stdin)) {
        char *rest, *verb = strtok_r(line, " \n", &rest);
        rest[strcspn(rest, "\n")] = '\0';
        obey(verb, rest);
        puts("done");
    }
    return 0;
}
