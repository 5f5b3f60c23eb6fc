/* A wait for a grant: a series of requests, most of which a daemon holds in its line. */
#pragma once

#include "exchange.h"
#include "plugin_requests.h"

/* Without a wait in `ask`, this is one exchange. */
enum slingshot_status slingshot_keep_asking(const struct slingshot_request *request,
                                            struct slingshot_call *call, int timeout_ms,
                                            struct slingshot_ask *ask);
