#include "plugstack.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define PLUGIN "spank_slingshot.so"
#define BLANKS " \t\r\n"
#define MAX_INCLUDE_DEPTH 16
#define MAX_ARGUMENTS 32

static bool search_file(const char *path, struct plugstack_line *line, int depth);

/* A relative pattern starts from the folder of the file that includes it. */
static bool search_included(const char *path, const char *pattern, struct plugstack_line *line,
                            int depth)
{
    char absolute[PATH_MAX];
    int folder = pattern[0] == '/' ? 0 : (int)(basename(path) - path);
    snprintf(absolute, sizeof absolute, "%.*s%s", folder, path, pattern);

    glob_t files = {0};
    bool found = false;
    if (glob(absolute, 0, NULL, &files) == 0)
        for (size_t i = 0; !found && i < files.gl_pathc; i++)
            found = search_file(files.gl_pathv[i], line, depth + 1);
    globfree(&files);
    return found;
}

static bool search_line(const char *path, struct plugstack_line *line, int depth)
{
    char *rest, *arguments[MAX_ARGUMENTS];
    line->text[strcspn(line->text, "#")] = '\0';
    const char *keyword = strtok_r(line->text, BLANKS, &rest);
    const char *file = keyword ? strtok_r(NULL, BLANKS, &rest) : NULL;
    if (!file)
        return false;
    if (strcmp(keyword, "include") == 0)
        return search_included(path, file, line, depth);
    if (strcmp(basename(file), PLUGIN) != 0)
        return false;

    int count = 0;
    while (count < MAX_ARGUMENTS && (arguments[count] = strtok_r(NULL, BLANKS, &rest)))
        count++;
    settings_parse(count, arguments, &line->settings);
    return true;
}

static bool search_file(const char *path, struct plugstack_line *line, int depth)
{
    bool found = false;
    FILE *file = depth <= MAX_INCLUDE_DEPTH ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    while (!found && fgets(line->text, sizeof line->text, file))
        found = search_line(path, line, depth);
    fclose(file);
    return found;
}

void plugstack_read(const char *path, struct plugstack_line *line)
{
    if (!search_file(path, line, 0))
        snprintf(line->settings.problem, sizeof line->settings.problem,
                 "%.200s cannot be read on this host, or does not list " PLUGIN, path);
}
