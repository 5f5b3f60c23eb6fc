/* Compiles only against a header that keeps what was released. Sizes are for 64-bit Linux. */
#include <stdio.h>
#include <string.h>

#include "slingshot_client.h"

#define SAME(a, b) _Static_assert((a) == (b), #a " was " #b)
#define TYPE(value, ...) _Static_assert(_Generic(value, __VA_ARGS__: 1, default: 0), #value)
#define FIELD(name, field, offset, ...)                                                            \
    SAME(offsetof(struct name, field), offset);                                                    \
    TYPE(&((struct name *)0)->field, __VA_ARGS__)

SAME(SLINGSHOT_MAX_SERVERS, 8);
SAME(SLINGSHOT_DEFAULT_TIMEOUT_MS, 3000);
SAME(SLINGSHOT_ERROR_SIZE, 1024);
SAME(sizeof SLINGSHOT_AUTH_SLURM, sizeof "auth=slurm");

SAME(sizeof(enum slingshot_status), 4);
SAME(SLINGSHOT_OK, 0);
SAME(SLINGSHOT_SKIPPED, 1);
SAME(SLINGSHOT_REFUSED, 2);
SAME(SLINGSHOT_UNAVAILABLE, 3);
SAME(SLINGSHOT_INVALID, 4);

SAME(sizeof(struct slingshot_client), 40);
FIELD(slingshot_client, servers, 0, const char **);
FIELD(slingshot_client, munge_socket, 8, const char **);
FIELD(slingshot_client, daemon_user, 16, const char **);
FIELD(slingshot_client, cluster, 24, const char **);
FIELD(slingshot_client, timeout_ms, 32, int *);

SAME(sizeof(struct slingshot_step), 20);
FIELD(slingshot_step, job, 0, uint32_t *);
FIELD(slingshot_step, id, 4, uint32_t *);
FIELD(slingshot_step, nodes, 8, uint32_t *);
FIELD(slingshot_step, restart, 12, uint32_t *);
FIELD(slingshot_step, require, 16, bool *);

SAME(sizeof(struct slingshot_grant), 6288);
FIELD(slingshot_grant, name, 0, char (*)[129]);
FIELD(slingshot_grant, token, 129, char (*)[4097]);
FIELD(slingshot_grant, url, 4226, char (*)[1025]);
FIELD(slingshot_grant, cacert, 5251, char (*)[1025]);
FIELD(slingshot_grant, addrs, 6276, uint32_t *);
FIELD(slingshot_grant, min_nodes, 6280, uint32_t *);
FIELD(slingshot_grant, server, 6284, uint32_t *);

typedef const struct slingshot_client *client_in;
typedef const struct slingshot_step *step_in;
typedef const struct slingshot_grant *grant_in;
typedef struct slingshot_grant *grant_out;
typedef enum slingshot_status status;

TYPE((slingshot_set_variable *)0, int (*)(void *, const char *, const char *));
TYPE(&slingshot_grant, status (*)(client_in, step_in, grant_out, char *, size_t));
TYPE(&slingshot_grant_addrs, status (*)(client_in, step_in, uint32_t, grant_out, char *, size_t));
TYPE(&slingshot_environment, int (*)(grant_in, uint32_t, slingshot_set_variable *, void *));
TYPE(&slingshot_release, status (*)(client_in, grant_in, uint32_t, char *, size_t));
TYPE(&slingshot_end_job, status (*)(client_in, uint32_t, uint32_t, char *, size_t));
TYPE(&slingshot_wipe, void (*)(grant_out));

static int print_variable(void *context, const char *name, const char *value)
{
    return value && fprintf(context, "%s=%s\n", name, value) < 0;
}

/* usage: client SERVERS MUNGE_SOCKET JOB. Takes step 7 through its life, and prints its variables.
 */
int main(int argc, char **argv)
{
    struct slingshot_step step = {.id = 7, .nodes = 2};
    if (argc != 4 || sscanf(argv[3], "%u", &step.job) != 1)
        return 64;

    struct slingshot_client client = {argv[1], argv[2], .timeout_ms = 30000};
    struct slingshot_grant grant;
    char error[SLINGSHOT_ERROR_SIZE] = "";
    status result = slingshot_grant(&client, &step, &grant, error, sizeof error);
    if (result == SLINGSHOT_OK)
        result = slingshot_grant_addrs(&client, &step, grant.addrs, &grant, error, sizeof error);
    if (result == SLINGSHOT_OK) {
        slingshot_environment(&grant, step.id, print_variable, stdout);
        result = slingshot_release(&client, &grant, step.id, error, sizeof error);
    }
    if (result == SLINGSHOT_OK)
        result = slingshot_end_job(&client, step.job, step.nodes, error, sizeof error);
    slingshot_wipe(&grant);
    fputs(error, stderr);
    return strlen(grant.token) ? 70 : (int)result;
}
