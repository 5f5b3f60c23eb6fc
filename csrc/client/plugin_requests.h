/* Requests that only our own plugins make. They are not part of the public header. */
#pragma once

#include "message.h"

/* A step's request, and the state of its wait, which may go on over several calls. */
struct slingshot_ask {
    enum {
        SLINGSHOT_ASK_GRANT,
        SLINGSHOT_ASK_UNNUMBERED, /* a grant for a step that has no id yet */
        SLINGSHOT_ASK_READY,      /* no grant: wait until the job's next one would be immediate */
    } kind;
    uint32_t addrs;
    struct slingshot_wait wait; /* its seconds include waited_ms */
    bool may_be_small;          /* ask once; if no daemon serves this cluster, skip it */
    bool is_chosen;             /* the job itself said --hwcoll, so a trial may serve it */
    bool sees_trial;

    /* Zero at first. */
    bool is_left_to_stock;           /* the last call was refused in favour of Slurm's own plugin */
    bool is_ready;                   /* the last call was for SLINGSHOT_ASK_READY, and succeeded */
    int64_t waited_ms;               /* in all calls so far */
    char cause[SLINGSHOT_CODE_SIZE]; /* the last one that on_cause was told of */
};

/* slingshot_grant_waiting, for each kind of request. step->id counts only for a plain grant. */
enum slingshot_status slingshot_ask(const struct slingshot_client *client,
                                    const struct slingshot_step *step, struct slingshot_ask *ask,
                                    struct slingshot_grant *grant, char *error, size_t error_size);

/* Hints to every server that a step which nobody will release is ending. No reply is awaited. */
enum slingshot_status slingshot_step_ending(const struct slingshot_client *client,
                                            const struct slingshot_grant *grant, uint32_t job,
                                            uint32_t step_id, char *error, size_t error_size);

#define SLINGSHOT_ENDED_SIZE 448 /* of the list below, with its NUL */

/* Tells every server what Slurm has ended (docs/api.md). No reply is awaited. */
enum slingshot_status slingshot_report_ended(const struct slingshot_client *client,
                                             const char *list, char *error, size_t error_size);
