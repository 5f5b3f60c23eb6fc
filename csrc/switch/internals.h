/* What Slurm exports to its plugins without declaring it in a public header. */
#pragma once

#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdarg.h>

extern slurm_conf_t slurm_conf;

/* Formats as Slurm's log does, where %pJ is a job record and %pS a step record. */
char *vxstrfmt(const char *format, va_list arguments);

/* The path of a file that is beside slurm.conf. */
char *get_extra_conf_path(const char *name);

/* Frees what the two functions above return. */
void slurm_xfree(void **pointer);

/* Finds a plugin in PluginDir, checks its version and calls its init. Returns dlopen's handle. */
void *plugin_load_and_link(const char *type, int count, const char *names[], void *functions[]);
void plugin_unload(void *handle);
