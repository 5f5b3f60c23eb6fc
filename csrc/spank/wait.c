/*
 * How long a `require` step waits in srun, what srun says meanwhile, and how a signal ends the
 * wait.
 *
 * Most of the wait lies before the step exists. Once it does, its credential is running out.
 */
#include "wait.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "transport.h"

#define DEFAULT_CREDENTIAL_SECONDS 120
/* From the end of the wait until the nodes have checked the credential. */
#define LAUNCH_SECONDS 2

/* Weak, so that the plugin loads without them. From Slurm 26.05, srun notes its signals here. */
extern int srun_destroy_sig __attribute__((weak));
extern slurm_conf_t slurm_conf __attribute__((weak));

static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static volatile sig_atomic_t caught;
static struct {
    bool is_chosen;
    uint32_t seconds;   /* --hwcoll-wait */
    int64_t expires_ms; /* when the step must be launched, or 0 */
    bool has_spoken;
    bool is_catching;
    sigset_t mask;
    struct sigaction actions[SLINGSHOT_COUNT(signals)];
} state;

int wait_choose(const char *argument)
{
    const char *problem = settings_parse_wait(argument, &state.seconds);
    if (problem)
        slurm_error("slingshot: --hwcoll-wait: %s", problem);
    state.is_chosen = !problem;
    return problem ? -1 : 0;
}

static void on_signal(int number)
{
    caught = number;
}

/* Before 26.05, srun blocks these and swallows them until its tasks have started. */
static void catch_signals(void)
{
    sigset_t ours;
    sigemptyset(&ours);
    for (size_t i = 0; i < SLINGSHOT_COUNT(signals); i++) {
        sigaddset(&ours, signals[i]);
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal}, &state.actions[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &ours, &state.mask);
    state.is_catching = true;
}

static void restore_signals(void)
{
    if (!state.is_catching)
        return;
    pthread_sigmask(SIG_SETMASK, &state.mask, NULL);
    for (size_t i = 0; i < SLINGSHOT_COUNT(signals); i++)
        sigaction(signals[i], &state.actions[i], NULL);
    state.is_catching = false;
}

/* A grant that is immediate never gets here, so it leaves srun's signals alone. */
static bool should_stop(void *context)
{
    if (&srun_destroy_sig)
        caught = *(volatile int *)&srun_destroy_sig;
    else if (!state.is_catching)
        catch_signals();
    return caught || (state.expires_ms && slingshot_now_ms() > state.expires_ms);
}

static void on_cause(void *context, const char *reason, uint32_t seconds_left)
{
    should_stop(context); /* whoever reads the message may press Ctrl-C at once */
    slurm_info("slingshot: waiting up to %u s%s for hardware collectives: %s", seconds_left,
               state.has_spoken ? " more" : "", reason);
    state.has_spoken = true;
}

static long auth_setting(const char *key, long otherwise)
{
    const char *found =
        &slurm_conf && slurm_conf.authinfo ? strstr(slurm_conf.authinfo, key) : NULL;
    long seconds = found ? strtol(found + strlen(key), NULL, 10) : 0;
    return seconds > 0 ? seconds : otherwise;
}

/* A credential ends at Slurm's cred_expire or at MUNGE's ttl, even while srun is stopped. */
static void fit_into_credential(struct slingshot_ask *ask, int timeout_ms)
{
    long life =
        MIN(auth_setting("cred_expire=", DEFAULT_CREDENTIAL_SECONDS), auth_setting("ttl=", 300));
    long most = MAX(MIN(life * 3 / 4, life - LAUNCH_SECONDS - (timeout_ms + 999) / 1000), 0);
    ask->wait.seconds = (uint32_t)MIN(ask->wait.seconds, ask->waited_ms / 1000 + most);
    if (ask->wait.seconds)
        state.expires_ms = slingshot_now_ms() + (life - LAUNCH_SECONDS) * 1000;
}

uint32_t wait_seconds(const struct settings *settings)
{
    return state.is_chosen ? state.seconds : settings->require_wait;
}

enum slingshot_status wait_and_ask(const struct settings *settings,
                                   const struct slingshot_step *step, struct slingshot_ask *ask,
                                   struct slingshot_grant *grant, char *reason, size_t size)
{
    bool step_exists = ask->kind == SLINGSHOT_ASK_GRANT;
    if (step->require)
        ask->wait = (struct slingshot_wait){wait_seconds(settings), on_cause, should_stop, NULL};
    if (step_exists)
        fit_into_credential(ask, settings->client.timeout_ms);
    enum slingshot_status status = slingshot_ask(&settings->client, step, ask, grant, reason, size);
    restore_signals();
    if (caught && !step_exists) {
        slurm_error("slingshot: the wait for hardware collectives was interrupted");
        exit(128 + caught);
    }
    if (caught) {
        /* To exit now would leave the step behind. Its tasks fail instead, before they start. */
        slingshot_wipe(grant);
        snprintf(reason, size, "the wait was interrupted");
        return SLINGSHOT_UNAVAILABLE;
    }
    if (status != SLINGSHOT_OK && state.expires_ms && slingshot_now_ms() > state.expires_ms)
        snprintf(reason, size, "the step's credential ran out while it waited");
    return status;
}
