/* The public functions: they check their arguments and build the requests. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "auth.h"
#include "exchange.h"
#include "plugin_requests.h"

#define MAX_CLUSTER_NAME 255

static bool is_text_within(const char *text, size_t size)
{
    size_t length = strnlen(text, size);
    return length < size && slingshot_is_text(text, length);
}

/* Returns NULL, or what is wrong with `client`. */
static const char *prepare(const struct slingshot_client *client, const char *lines,
                           struct slingshot_request *request)
{
    const char *munge_socket = client->munge_socket ? client->munge_socket : "";
    const char *daemon_user = client->daemon_user ? client->daemon_user : "slurm";
    const char *cluster = client->cluster ? client->cluster : "";

    if (client->timeout_ms < 0)
        return "timeout_ms is negative";
    if (strlen(munge_socket) >= sizeof request->munge_socket)
        return "munge_socket is too long for a socket's path";
    if (!is_text_within(daemon_user, sizeof request->daemon_user))
        return "daemon_user is too long or not printable";
    if (!is_text_within(cluster, MAX_CLUSTER_NAME + 1))
        return "the cluster's name is too long or not printable";
    bool slurm = strcmp(munge_socket, SLINGSHOT_AUTH_SLURM) == 0;
    if (slurm && !slingshot_sack_locate(cluster, &request->sack))
        return "SLURM_SACK_SOCKET is too long for a socket's path";
    request->auth = slurm ? &slingshot_auth_slurm : &slingshot_auth_munge;
    strcpy(request->munge_socket, munge_socket);
    strcpy(request->daemon_user, daemon_user);
    snprintf(request->lines, sizeof request->lines, "v=1\ncluster=%s\n%s", cluster, lines);
    return slingshot_parse_servers(client->servers ? client->servers : "", &request->servers);
}

/* `request` comes with its op and persistence, and is completed here. */
static enum slingshot_status ask(const struct slingshot_client *client,
                                 struct slingshot_request *request, const char *lines, size_t first,
                                 struct slingshot_grant *grant, char *error, size_t error_size)
{
    const char *problem = prepare(client, lines, request);
    if (problem) {
        snprintf(error, error_size, "bad settings: %s", problem);
        return SLINGSHOT_INVALID;
    }
    int timeout_ms = client->timeout_ms ? client->timeout_ms : SLINGSHOT_DEFAULT_TIMEOUT_MS;
    return slingshot_exchange(request, first < request->servers.count ? first : 0, timeout_ms,
                              grant, error, error_size);
}

static enum slingshot_status grant_as(const char *key, const struct slingshot_client *client,
                                      const struct slingshot_step *step, uint32_t addrs,
                                      struct slingshot_grant *grant, char *error, size_t error_size)
{
    char lines[256];
    int used = snprintf(
        lines, sizeof lines,
        "op=grant\njob=%" PRIu32 "\nstep=%s\nnodes=%" PRIu32 "\nrestart=%" PRIu32 "\nmode=%s\n",
        step->job, key, step->nodes, step->restart, step->require ? "require" : "auto");
    if (addrs)
        snprintf(lines + used, sizeof lines - (size_t)used, "addrs=%" PRIu32 "\n", addrs);
    slingshot_wipe(grant);
    struct slingshot_request request = {
        .op = SLINGSHOT_OP_GRANT, .persistent = step->require, .addrs = addrs};
    return ask(client, &request, lines, 0, grant, error, error_size);
}

enum slingshot_status slingshot_grant(const struct slingshot_client *client,
                                      const struct slingshot_step *step,
                                      struct slingshot_grant *grant, char *error, size_t error_size)
{
    return slingshot_grant_addrs(client, step, 0, grant, error, error_size);
}

enum slingshot_status slingshot_grant_addrs(const struct slingshot_client *client,
                                            const struct slingshot_step *step, uint32_t addrs,
                                            struct slingshot_grant *grant, char *error,
                                            size_t error_size)
{
    char key[16];
    snprintf(key, sizeof key, "%" PRIu32, step->id);
    return grant_as(key, client, step, addrs, grant, error, error_size);
}

/* Every release of the daemon takes this form of key, and asks Slurm about the job for it. */
enum slingshot_status slingshot_grant_unnumbered(const struct slingshot_client *client,
                                                 const struct slingshot_step *step, uint32_t addrs,
                                                 struct slingshot_grant *grant, char *error,
                                                 size_t error_size)
{
    char key[32];
    snprintf(key, sizeof key, "run-%08x%08x", (unsigned)getpid(), (unsigned)slingshot_now_ms());
    return grant_as(key, client, step, addrs, grant, error, error_size);
}

enum slingshot_status slingshot_release(const struct slingshot_client *client,
                                        const struct slingshot_grant *grant, uint32_t step_id,
                                        char *error, size_t error_size)
{
    char lines[256];
    if (!grant->name[0] || !is_text_within(grant->name, sizeof grant->name)) {
        snprintf(error, error_size, "there is no grant to release");
        return SLINGSHOT_INVALID;
    }
    snprintf(lines, sizeof lines, "op=release\nname=%s\nstep=%" PRIu32 "\n", grant->name, step_id);
    struct slingshot_request request = {.op = SLINGSHOT_OP_RELEASE};
    return ask(client, &request, lines, grant->server, NULL, error, error_size);
}

enum slingshot_status slingshot_end_job(const struct slingshot_client *client, uint32_t job,
                                        uint32_t nodes, char *error, size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines, "op=end\njob=%" PRIu32 "\nnodes=%" PRIu32 "\n", job, nodes);
    struct slingshot_request request = {.op = SLINGSHOT_OP_END};
    return ask(client, &request, lines, 0, NULL, error, error_size);
}

enum slingshot_status slingshot_report_ended(const struct slingshot_client *client,
                                             const char *list, char *error, size_t error_size)
{
    char lines[SLINGSHOT_ENDED_SIZE + sizeof "op=ended\nlist=\n"];
    snprintf(lines, sizeof lines, "op=ended\nlist=%s\n", list);
    struct slingshot_request request = {.op = SLINGSHOT_OP_END};
    return ask(client, &request, lines, 0, NULL, error, error_size);
}

enum slingshot_status slingshot_step_ending(const struct slingshot_client *client,
                                            const struct slingshot_grant *grant, uint32_t job,
                                            uint32_t step_id, char *error, size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines, "op=check\njob=%" PRIu32 "\nname=%s\nstep=%" PRIu32 "\n", job,
             grant->name, step_id);
    struct slingshot_request request = {.op = SLINGSHOT_OP_END};
    return ask(client, &request, lines, 0, NULL, error, error_size);
}
