/*
 * plugstack.conf may list the plugin twice, as when an upgrade leaves the old line in. Slurm then
 * calls both but gives --hwcoll and srun's verdict to the first, so only that one may act.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "plugin.h"

/* A build for another Slurm release stays in memory although Slurm has rejected it. */
static bool is_usable_copy(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return false;
    const char *name = dlsym(library, "plugin_name");
    const unsigned *version = dlsym(library, "plugin_version");
    bool usable = name && strcmp(name, "slingshot") == 0 && version &&
                  *version >> 8 == SLURM_VERSION_NUMBER >> 8;
    dlclose(library);
    return usable;
}

static bool follows_another_file(void)
{
    static const char inside_this_file;
    Dl_info info;
    struct link_map *file;
    if (!dladdr1(&inside_this_file, &info, (void **)&file, RTLD_DL_LINKMAP))
        return false;
    while ((file = file->l_prev))
        if (strstr(file->l_name, "slingshot") && is_usable_copy(file->l_name))
            return true;
    return false;
}

/* Two paths to one file share these variables, but each line has an argv of its own. */
bool is_first_copy(char **argv)
{
    static bool known, first_file;
    static char **first_line;
    if (!known) {
        known = true;
        first_file = !follows_another_file();
        first_line = argv;
    }
    return first_file && argv == first_line;
}
