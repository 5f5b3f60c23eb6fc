/* The public functions: they check their arguments and build the requests. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "auth.h"
#include "waiting.h"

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
static bool complete(const struct slingshot_client *client, struct slingshot_request *request,
                     const char *lines, char *error, size_t error_size)
{
    const char *problem = prepare(client, lines, request);
    if (problem)
        snprintf(error, error_size, "bad settings: %s", problem);
    return !problem;
}

static int timeout_of(const struct slingshot_client *client)
{
    return client->timeout_ms ? client->timeout_ms : SLINGSHOT_DEFAULT_TIMEOUT_MS;
}

static enum slingshot_status tell(const struct slingshot_client *client, enum slingshot_op op,
                                  const char *lines, size_t first, char *error, size_t error_size)
{
    struct slingshot_request request = {.op = op};
    if (!complete(client, &request, lines, error, error_size))
        return SLINGSHOT_INVALID;
    struct slingshot_call call = {
        .error = error,
        .error_size = error_size,
        .server = first < request.servers.count ? first : 0,
    };
    return slingshot_exchange(&request, &call, timeout_of(client));
}

enum slingshot_status slingshot_ask(const struct slingshot_client *client,
                                    const struct slingshot_step *step, struct slingshot_ask *ask,
                                    struct slingshot_grant *grant, char *error, size_t error_size)
{
    char key[32] = "next", lines[256];
    bool is_grant = ask->kind != SLINGSHOT_ASK_READY;
    if (ask->kind == SLINGSHOT_ASK_GRANT)
        snprintf(key, sizeof key, "%" PRIu32, step->id);
    else if (is_grant) /* every release of the daemon takes this form of key */
        snprintf(key, sizeof key, "run-%08x%08x", (unsigned)getpid(), (unsigned)slingshot_now_ms());
    int used = snprintf(
        lines, sizeof lines,
        "op=%s\njob=%" PRIu32 "\nstep=%s\nnodes=%" PRIu32 "\nrestart=%" PRIu32 "\nmode=%s\n%s%s%s",
        is_grant ? "grant" : "ready", step->job, key, step->nodes, step->restart,
        step->require ? "require" : "auto", is_grant && ask->is_ready ? "ready=1\n" : "",
        ask->is_chosen ? "chosen=1\n" : "", ask->sees_trial ? "trial=1\n" : "");
    if (ask->addrs)
        snprintf(lines + used, sizeof lines - (size_t)used, "addrs=%" PRIu32 "\n", ask->addrs);

    slingshot_wipe(grant);
    struct slingshot_request request = {
        .op = is_grant ? SLINGSHOT_OP_GRANT : SLINGSHOT_OP_READY,
        .persistent = step->require && !ask->may_be_small,
        .addrs = ask->addrs,
    };
    if (!complete(client, &request, lines, error, error_size))
        return SLINGSHOT_INVALID;
    struct slingshot_call call = {.grant = is_grant ? grant : NULL,
                                  .wait = &ask->wait,
                                  .error = error,
                                  .error_size = error_size};
    enum slingshot_status status = slingshot_keep_asking(&request, &call, timeout_of(client), ask);
    ask->is_left_to_stock = strcmp(call.code, "stock_plugin") == 0;
    return status;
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
    return slingshot_grant_waiting(client, step, addrs, &(struct slingshot_wait){0}, grant, error,
                                   error_size);
}

enum slingshot_status slingshot_grant_waiting(const struct slingshot_client *client,
                                              const struct slingshot_step *step, uint32_t addrs,
                                              const struct slingshot_wait *wait,
                                              struct slingshot_grant *grant, char *error,
                                              size_t error_size)
{
    if (wait->seconds > SLINGSHOT_MAX_WAIT_SECONDS) {
        slingshot_wipe(grant);
        snprintf(error, error_size, "a wait may be %d s at most", SLINGSHOT_MAX_WAIT_SECONDS);
        return SLINGSHOT_INVALID;
    }
    struct slingshot_ask ask = {.kind = SLINGSHOT_ASK_GRANT, .addrs = addrs, .wait = *wait};
    return slingshot_ask(client, step, &ask, grant, error, error_size);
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
    return tell(client, SLINGSHOT_OP_RELEASE, lines, grant->server, error, error_size);
}

enum slingshot_status slingshot_end_job(const struct slingshot_client *client, uint32_t job,
                                        uint32_t nodes, char *error, size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines, "op=end\njob=%" PRIu32 "\nnodes=%" PRIu32 "\n", job, nodes);
    return tell(client, SLINGSHOT_OP_END, lines, 0, error, error_size);
}

enum slingshot_status slingshot_report_ended(const struct slingshot_client *client,
                                             const char *list, char *error, size_t error_size)
{
    char lines[SLINGSHOT_ENDED_SIZE + sizeof "op=ended\nlist=\n"];
    snprintf(lines, sizeof lines, "op=ended\nlist=%s\n", list);
    return tell(client, SLINGSHOT_OP_END, lines, 0, error, error_size);
}

enum slingshot_status slingshot_step_ending(const struct slingshot_client *client,
                                            const struct slingshot_grant *grant, uint32_t job,
                                            uint32_t step_id, char *error, size_t error_size)
{
    char lines[256];
    snprintf(lines, sizeof lines, "op=check\njob=%" PRIu32 "\nname=%s\nstep=%" PRIu32 "\n", job,
             grant->name, step_id);
    return tell(client, SLINGSHOT_OP_END, lines, 0, error, error_size);
}
