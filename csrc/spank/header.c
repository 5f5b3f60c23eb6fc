#include "header.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\n\v\f\r"
#define SCRONTAB_MARK "# This job was submitted through scrontab\n"

const char *const header_names[HEADER_OPTIONS] = {"hwcoll", "hwcoll_addrs", "hwcoll_wait"};

/* Besides an index of header_names. */
enum { FREE_TEXT = HEADER_OPTIONS, OTHER };

static const struct {
    const char *name, *shortest;
    int option;
} options[] = {
    {"--hwcoll", "--hwcoll", 0},
    {"--hwcoll-addrs", "--hwcoll-a", 1},
    {"--hwcoll-wait", "--hwcoll-w", 2},
    /* The word after one of these may well look like an option of ours. */
    {"--comment", "--comm", FREE_TEXT},
    {"--job-name", "--job-", FREE_TEXT},
    {"-J", "-J", FREE_TEXT},
};

static int option_named(const char *name, size_t length)
{
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (length >= strlen(options[i].shortest) && strncmp(name, options[i].name, length) == 0)
            return options[i].option;
    return OTHER;
}

/* Takes the next word off *line and unquotes it in place. As for sbatch, an empty one ends it. */
static char *next_word(char **line)
{
    char *word = *line + strspn(*line, BLANKS), *from = word, *to = word, quote = 0;
    for (; *from && *from != '\n' && (quote || !strchr(BLANKS "#", *from)); from++) {
        if (*from == '\\' && from[1] && !strchr("\r\n", from[1]))
            *to++ = *++from;
        else if (quote ? *from == quote : *from == '"' || *from == '\'')
            quote = quote ? 0 : *from;
        else if (*from != '\\')
            *to++ = *from;
    }
    *line = *from && *from != '#' ? from + 1 : to;
    *to = '\0';
    return *word ? word : NULL;
}

static char *after(char *line, const char *directive)
{
    return strncmp(line, directive, strlen(directive)) == 0 ? line + strlen(directive) : NULL;
}

/* `awaited` is the option whose value is the next word, which may be on a later line. */
static bool read_directive(char *line, int *awaited, struct header *header)
{
    char *word = next_word(&line);
    if (word && (strcasecmp(word, "hetjob") == 0 || strcasecmp(word, "packjob") == 0))
        return false;
    for (; word; word = next_word(&line)) {
        if (*awaited == OTHER) {
            size_t length = strcspn(word, "=");
            *awaited = option_named(word, length);
            if (!word[length])
                continue;
            word += length + 1;
        }
        if (*awaited < HEADER_OPTIONS)
            snprintf(header->values[*awaited], HEADER_VALUE_SIZE, "%s", word);
        *awaited = OTHER;
    }
    return true;
}

void header_read(FILE *script, struct header *header)
{
    *header = (struct header){0};
    char *line = NULL, *rest;
    size_t size = 0;
    int awaited = OTHER;
    bool cron = false, more = true;
    for (size_t number = 1; more && getline(&line, &size, script) > 0; number++) {
        cron |= number == 2 && strcmp(line, SCRONTAB_MARK) == 0;
        if ((rest = after(line, cron ? "#SCRON" : "#SBATCH")) || (rest = after(line, "#SLURM")))
            more = read_directive(rest, &awaited, header);
        else /* the first command ends the header */
            more = strchr("#", line[strspn(line, BLANKS)]);
    }
    free(line);
}
