/* Requests that only our own plugins make. They are not part of the public header. */
#pragma once

#include "slingshot_client.h"

/* Like slingshot_grant_addrs, for a step that has no id yet. step->id is ignored. */
enum slingshot_status slingshot_grant_unnumbered(const struct slingshot_client *client,
                                                 const struct slingshot_step *step, uint32_t addrs,
                                                 struct slingshot_grant *grant, char *error,
                                                 size_t error_size);

/* Hints to every server that a step which nobody will release is ending. No reply is awaited. */
enum slingshot_status slingshot_step_ending(const struct slingshot_client *client,
                                            const struct slingshot_grant *grant, uint32_t job,
                                            uint32_t step_id, char *error, size_t error_size);

#define SLINGSHOT_ENDED_SIZE 448 /* of the list below, with its NUL */

/* Tells every server what Slurm has ended (docs/api.md). No reply is awaited. */
enum slingshot_status slingshot_report_ended(const struct slingshot_client *client,
                                             const char *list, char *error, size_t error_size);
