#include "locate.h"

#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INCLUDE_DEPTH 16
#define MARK "slingshot-default-slurm-conf="

/* slurm/versions.py reads this from the file. */
__attribute__((used)) static const char marked[] = MARK SLINGSHOT_SLURM_CONF;

/* A relative name starts from the folder of `conf`. */
static void resolve(const char *conf, const char *name, char path[PATH_MAX])
{
    int folder = name[0] == '/' ? 0 : (int)(basename(conf) - conf);
    snprintf(path, PATH_MAX, "%.*s%s", folder, conf, name);
}

static void read_setting(const char *conf, const char *name, char plugstack[PATH_MAX], int depth)
{
    char *line = NULL, key[32], value[1024], included[PATH_MAX];
    size_t size = 0;
    FILE *file = depth <= MAX_INCLUDE_DEPTH ? fopen(name, "re") : NULL;
    if (!file)
        return;
    while (getline(&line, &size, file) > 0) {
        if (sscanf(line, " %31[A-Za-z]%*[ \t=\"]%1023[^ \t\r\n\"#]", key, value) != 2)
            continue;
        if (strcasecmp(key, "PlugStackConfig") == 0) {
            resolve(conf, value, plugstack);
        } else if (strcasecmp(key, "Include") == 0) {
            /* Only Slurm 22.05 starts from the including file's folder. */
            resolve(SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(23, 2, 0) ? name : conf, value,
                    included);
            read_setting(conf, included, plugstack, depth + 1);
        }
    }
    free(line);
    fclose(file);
}

void locate_plugstack(char path[PATH_MAX])
{
    const char *conf = getenv("SLURM_CONF");
    if (!conf || !conf[0])
        conf = SLINGSHOT_SLURM_CONF;
    resolve(conf, "plugstack.conf", path);
    read_setting(conf, conf, path, 0);
}
