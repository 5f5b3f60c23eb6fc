/*
 * A client of `slingshot-admin serve`, for Slurm plugins and other launchers.
 *
 * `slingshot-admin build-plugin DIR` writes this header and libslingshot_client.a, which is
 * position-independent. Link with:
 *
 *     -LDIR -lslingshot_client -ldl -pthread -Wl,-z,nodelete
 *
 * It loads libmunge, or with SLINGSHOT_AUTH_SLURM libsodium, when a request first needs it.
 *
 * A step's life:
 *
 *     if (slingshot_grant(&client, &step, &grant, error, sizeof error) == SLINGSHOT_OK) {
 *         slingshot_environment(&grant, step.id, set_variable, &task_environment);
 *         ... run the step ...
 *         slingshot_release(&client, &grant, step.id, error, sizeof error);
 *         slingshot_wipe(&grant);
 *     }
 *
 * Every function may be called from any thread. None logs, exits, raises SIGPIPE, keeps state
 * between requests or is cut short by a signal. Each request may safely be repeated.
 *
 * A request returns within timeout_ms, not counting time that the process spends stopped, even if
 * DNS, the user database, munged or sackd hangs, because helper threads do the waiting. They block
 * all signals and share no memory with the caller, but may outlive the call: that is why a shared
 * object needs -z nodelete.
 *
 * Unless a request returns SLINGSHOT_OK, `error` gets one printable line that holds no secret.
 * It is cut to error_size, and may be NULL if that is 0.
 */
#ifndef SLINGSHOT_CLIENT_H
#define SLINGSHOT_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SLINGSHOT_MAX_SERVERS 8
#define SLINGSHOT_DEFAULT_TIMEOUT_MS 3000
#define SLINGSHOT_MAX_WAIT_SECONDS 86400
#define SLINGSHOT_ERROR_SIZE 1024 /* a good size for `error` */

/*
 * As `munge_socket`, this selects Slurm's own authentication (AuthType=auth/slurm) in place of
 * MUNGE. Slurm's socket is found as its commands find it: $SLURM_SACK_SOCKET, or else under /run.
 */
#define SLINGSHOT_AUTH_SLURM "auth=slurm"

enum slingshot_status {
    SLINGSHOT_OK,
    SLINGSHOT_SKIPPED,     /* the site gives such a step none: run it without, silently */
    SLINGSHOT_REFUSED,     /* a daemon said no */
    SLINGSHOT_UNAVAILABLE, /* no daemon could help in time */
    SLINGSHOT_INVALID,     /* an argument is wrong; nothing was sent */
};

/* Where and how to ask. Only `servers` is needed; leave the rest 0 or NULL for the default. */
struct slingshot_client {
    const char *servers;      /* "HOST:PORT,[IPV6]:PORT": one entry per daemon, best first */
    const char *munge_socket; /* a path, or SLINGSHOT_AUTH_SLURM; default: MUNGE's own */
    const char *daemon_user;  /* name or uid whose replies count, besides root's; default "slurm" */
    const char *cluster;      /* if given, the daemon of any other cluster refuses */
    int timeout_ms;           /* for one call, all servers together */
};

/*
 * A step of fewer `nodes` than the site's threshold is SLINGSHOT_SKIPPED, and so is one of 0. If
 * its size is unknown, give UINT32_MAX: the size of its job then decides.
 */
struct slingshot_step {
    uint32_t job;     /* the raw job id; the leader's for a heterogeneous job */
    uint32_t id;      /* Slurm's step id */
    uint32_t nodes;   /* over all components */
    uint32_t restart; /* the job's restart count, or 0 */
    bool require;     /* the step will fail, not run, if it gets no grant */
};

/* Plain data: it may be copied, and released by another process. */
struct slingshot_grant {
    char name[128 + 1];    /* of the job's record at the fabric manager */
    char token[4096 + 1];  /* secret: never log it */
    char url[1024 + 1];    /* where libfabric creates multicasts */
    char cacert[1024 + 1]; /* may be empty */
    uint32_t addrs;
    uint32_t min_nodes;
    uint32_t server; /* which of `servers` granted it, from 0 */
};

/*
 * Set up a step. The daemon gives a token only to the job's owner, so the caller's effective uid
 * must be the owner's for the whole call: root and SlurmUser are refused for others' jobs.
 *
 * Servers are asked in order. The next is asked as soon as one fails, or beside it if it stays
 * silent for up to 250 ms; a daemon that needs longer says so. The first answer wins. Without
 * SLINGSHOT_OK, *grant is zeroed.
 *
 * If the step has `require`, each server that is unreachable, stopping or busy is asked again,
 * after short random pauses, until timeout_ms is spent. Other steps ask each server once.
 */
enum slingshot_status slingshot_grant(const struct slingshot_client *client,
                                      const struct slingshot_step *step,
                                      struct slingshot_grant *grant, char *error,
                                      size_t error_size);

/*
 * Like slingshot_grant, but asks for a quota of `addrs` multicast addresses; 0 leaves it to the
 * site. A job's first grant fixes its quota, within the site's cap. If that is below `addrs`, a
 * step with `require` is refused. Any other gets SLINGSHOT_OK, the real quota in grant->addrs, and
 * the reason in `error`.
 */
enum slingshot_status slingshot_grant_addrs(const struct slingshot_client *client,
                                            const struct slingshot_step *step, uint32_t addrs,
                                            struct slingshot_grant *grant, char *error,
                                            size_t error_size);

/* The functions may be NULL. They are called on the caller's thread, and must return quickly. */
struct slingshot_wait {
    uint32_t seconds; /* at most SLINGSHOT_MAX_WAIT_SECONDS; 0 for no wait */
    /* Called when the wait begins, and again when its cause changes. */
    void (*on_cause)(void *context, const char *reason, uint32_t seconds_left);
    /* Called about ten times a second. True ends the call, with SLINGSHOT_UNAVAILABLE. */
    bool (*should_stop)(void *context);
    void *context;
};

/*
 * Like slingshot_grant_addrs, but waits in the daemon's line for whatever waiting can mend: a
 * fabric manager that is down, a full pool, a pause, an absent daemon or a slow Slurm. When the
 * time is up it asks once more, for at most timeout_ms. Any other refusal comes at once.
 */
enum slingshot_status slingshot_grant_waiting(const struct slingshot_client *client,
                                              const struct slingshot_step *step, uint32_t addrs,
                                              const struct slingshot_wait *wait,
                                              struct slingshot_grant *grant, char *error,
                                              size_t error_size);

/* Sets `name` in a task's environment, or removes it if `value` is NULL. Returns 0 on success. */
typedef int slingshot_set_variable(void *context, const char *name, const char *value);

/*
 * Give a task the FI_CXI_* variables of `grant`. Call it with a NULL grant for every other task,
 * to remove what that inherited. FI_CXI_COLL_FABRIC_MGR_CACERT is set if the grant has a cacert,
 * and otherwise left alone. Returns 0, or the first other value that `set` returned.
 */
int slingshot_environment(const struct slingshot_grant *grant, uint32_t step_id,
                          slingshot_set_variable *set, void *context);

/*
 * Free the addresses of a step whose tasks have all ended. The caller must be the job's owner,
 * root or SlurmUser. The server that granted is asked first. The last one to be tried is not
 * waited for, so SLINGSHOT_OK may mean only "sent": the daemon's sweep catches what is lost.
 */
enum slingshot_status slingshot_release(const struct slingshot_client *client,
                                        const struct slingshot_grant *grant, uint32_t step_id,
                                        char *error, size_t error_size);

/*
 * Hint to every server that a job of `nodes` nodes (0 if unknown) is ending. The caller must be
 * root or SlurmUser. No reply is awaited; SLINGSHOT_OK means that it was sent to all of them.
 */
enum slingshot_status slingshot_end_job(const struct slingshot_client *client, uint32_t job,
                                        uint32_t nodes, char *error, size_t error_size);

/* Erase a grant, token included. */
void slingshot_wipe(struct slingshot_grant *grant);

#ifdef __cplusplus
}
#endif

#endif
