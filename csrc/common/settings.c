#include "settings.h"

#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "message.h"
#include "servers.h"

const char *settings_parse_wait(const char *value, uint32_t *seconds)
{
    _Static_assert(SLINGSHOT_MAX_WAIT_SECONDS == 86400, "the message below gives the limit");
    uint32_t number;
    if (!slingshot_number(value, &number) || number > SLINGSHOT_MAX_WAIT_SECONDS)
        return "expected seconds, from 0 to 86400";
    *seconds = number;
    return NULL;
}

/* Each setter returns NULL, or what is wrong with the value. */

static const char *set_server(struct settings *settings, const char *value)
{
    struct slingshot_servers servers;
    const char *problem = slingshot_parse_servers(value, &servers);
    if (!problem)
        settings->client.servers = value;
    return problem;
}

static const char *set_min_nodes(struct settings *settings, const char *value)
{
    uint32_t nodes;
    if (!slingshot_number(value, &nodes) || nodes < 1)
        return "expected a number of nodes, 1 or more";
    settings->min_nodes = nodes;
    return NULL;
}

static const char *set_munge_socket(struct settings *settings, const char *value)
{
    if (value[0] != '/' || strlen(value) >= sizeof((struct sockaddr_un *)NULL)->sun_path)
        return "expected an absolute path of at most 107 bytes";
    settings->client.munge_socket = value;
    return NULL;
}

static const char *set_timeout(struct settings *settings, const char *value)
{
    uint32_t timeout_ms;
    if (!slingshot_number(value, &timeout_ms) || timeout_ms < 1 || timeout_ms > 600000)
        return "expected milliseconds, from 1 to 600000";
    settings->client.timeout_ms = (int)timeout_ms;
    return NULL;
}

static const char *set_default(struct settings *settings, const char *value)
{
    settings->off_by_default = strcmp(value, "off") == 0;
    return settings->off_by_default || strcmp(value, "auto") == 0 ? NULL : "expected auto or off";
}

static const char *set_daemon_user(struct settings *settings, const char *value)
{
    size_t length = strlen(value);
    if (length < 1 || length > 255 || !slingshot_is_text(value, length))
        return "expected a user's name or uid";
    settings->client.daemon_user = value;
    return NULL;
}

static const char *set_auth(struct settings *settings, const char *value)
{
    settings->auth_slurm = strcmp(value, "slurm") == 0;
    return settings->auth_slurm || strcmp(value, "munge") == 0 ? NULL : "expected munge or slurm";
}

static const char *set_require_wait(struct settings *settings, const char *value)
{
    return settings_parse_wait(value, &settings->require_wait);
}

static const struct {
    const char *prefix;
    const char *(*set)(struct settings *settings, const char *value);
} known[] = {
    {"server=", set_server},
    {"min_nodes=", set_min_nodes},
    {"munge_socket=", set_munge_socket},
    {"timeout_ms=", set_timeout},
    {"default=", set_default},
    {"daemon_user=", set_daemon_user},
    {"auth=", set_auth},
    {"require_wait=", set_require_wait},
};

static const char *apply(struct settings *settings, const char *argument, bool seen[])
{
    for (size_t i = 0; i < SLINGSHOT_COUNT(known); i++) {
        size_t length = strlen(known[i].prefix);
        if (strncmp(argument, known[i].prefix, length) != 0)
            continue;
        if (seen[i])
            return "it may be given only once";
        seen[i] = true;
        return known[i].set(settings, argument + length);
    }
    return "expected server=, min_nodes=, munge_socket=, timeout_ms=, default=, daemon_user=, "
           "auth= or require_wait=";
}

void settings_parse(int argc, char *const argv[], struct settings *settings)
{
    bool seen[SLINGSHOT_COUNT(known)] = {false};
    *settings = (struct settings){.min_nodes = 1, .require_wait = 300};

    for (int i = 0; i < argc; i++) {
        /* Slurm leaves the CR of a CRLF line end on the last word, or makes a word of it. */
        size_t length = strlen(argv[i]);
        if (i == argc - 1 && length > 0 && argv[i][length - 1] == '\r')
            argv[i][--length] = '\0';
        if (length == 0 && i == argc - 1)
            break;
        const char *problem = apply(settings, argv[i], seen);
        if (problem && !settings->problem[0]) {
            char shown[128];
            slingshot_copy_printable(shown, sizeof shown, argv[i], length);
            snprintf(settings->problem, sizeof settings->problem, "bad argument \"%s\": %s", shown,
                     problem);
        }
    }
    if (settings->auth_slurm)
        settings->client.munge_socket = SLINGSHOT_AUTH_SLURM;
    if (!settings->client.servers && !settings->problem[0])
        snprintf(settings->problem, sizeof settings->problem, "missing argument server=HOST:PORT");
}
