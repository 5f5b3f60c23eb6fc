/*
 * The installed `slingshot-admin`: starts Python with the variables that could break it set aside.
 *
 * Users call `slingshot-admin run` from jobs whose modules set PYTHONHOME or LD_LIBRARY_PATH for
 * their own programs. Those are renamed here, and slingshot/environment.py renames them back once
 * Python is running. This is not a script, because a shell changes the environment itself.
 *
 * The build defines PYTHON, FLAGS, CODE and LIBRARY_PATH, each as a string.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define ASIDE "SLINGSHOT_ASIDE_"

static bool must_go_aside(const char *entry)
{
    static const char *const prefixes[] = {"LD_", "PYTHON", "__PYVENV_LAUNCHER__", ASIDE};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static char **clean_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **clean = calloc(count + 2, sizeof *clean);
    for (size_t i = 0; clean && i < count; i++) {
        clean[i] = environ[i];
        if (must_go_aside(environ[i]) && asprintf(&clean[i], ASIDE "%s", environ[i]) < 0)
            return NULL;
    }
    if (clean && LIBRARY_PATH[0])
        clean[count] = "LD_LIBRARY_PATH=" LIBRARY_PATH;
    return clean;
}

int main(int argc, char **argv)
{
    /* AT_EXECFN is the path that we were started by, which a script would get as its name. */
    char *start[] = {PYTHON, FLAGS, "-c", CODE, (char *)getauxval(AT_EXECFN)};
    size_t fixed = sizeof start / sizeof *start;
    char **command = calloc(fixed + (size_t)argc + 1, sizeof *command);
    char **environment = clean_environment();
    if (command && environment) {
        memcpy(command, start, sizeof start);
        for (int i = 1; i < argc; i++)
            command[fixed + (size_t)i - 1] = argv[i];
        execve(PYTHON, command, environment);
    }
    fprintf(
        stderr,
        "slingshot-admin: cannot start %s: %s; every user must be able to run it on this host\n",
        PYTHON, strerror(errno));
    return 1;
}
