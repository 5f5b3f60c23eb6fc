/* Finds the SPANK plugin's line in plugstack.conf, as Slurm does, for its arguments. */
#pragma once

#include "settings.h"

struct plugstack_line {
    char text[4096];          /* Slurm reads no longer line either */
    struct settings settings; /* points into `text`; `problem` also tells of a missing line */
};

void plugstack_read(const char *path, struct plugstack_line *line);
