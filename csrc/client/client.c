/* The public functions: they check their arguments and word the requests. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "exchange.h"
#include "slingshot_client.h"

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
    strcpy(request->munge_socket, munge_socket);
    strcpy(request->daemon_user, daemon_user);
    snprintf(request->lines, sizeof request->lines, "v=1\ncluster=%s\n%s", cluster, lines);
    return slingshot_parse_servers(client->servers ? client->servers : "", &request->servers);
}

static enum slingshot_status ask(const struct slingshot_client *client, enum slingshot_op op,
                                 const char *lines, size_t first, struct slingshot_grant *grant,
                                 char *error, size_t error_size)
{
    struct slingshot_request request = {.op = op};
    const char *problem = prepare(client, lines, &request);
    if (problem) {
        snprintf(error, error_size, "bad settings: %s", problem);
        return SLINGSHOT_INVALID;
    }
    int timeout_ms = client->timeout_ms ? client->timeout_ms : SLINGSHOT_DEFAULT_TIMEOUT_MS;
    return slingshot_exchange(&request, first < request.servers.count ? first : 0, timeout_ms,
                              grant, error, error_size);
}

enum slingshot_status slingshot_grant(const struct slingshot_client *client,
                                      const struct slingshot_step *step,
                                      struct slingshot_grant *grant, char *error,
                                      size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines,
             "op=grant\njob=%" PRIu32 "\nstep=%" PRIu32 "\nnodes=%" PRIu32 "\nrestart=%" PRIu32
             "\nmode=%s\n",
             step->job, step->id, step->nodes, step->restart, step->require ? "require" : "auto");
    slingshot_wipe(grant);
    return ask(client, SLINGSHOT_OP_GRANT, lines, 0, grant, error, error_size);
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
    return ask(client, SLINGSHOT_OP_RELEASE, lines, grant->server, NULL, error, error_size);
}

enum slingshot_status slingshot_end_job(const struct slingshot_client *client, uint32_t job,
                                        uint32_t nodes, char *error, size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines, "op=end\njob=%" PRIu32 "\nnodes=%" PRIu32 "\n", job, nodes);
    return ask(client, SLINGSHOT_OP_END, lines, 0, NULL, error, error_size);
}
