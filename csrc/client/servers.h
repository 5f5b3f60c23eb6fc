/* The list of daemons: "HOST:PORT,[IPV6]:PORT". */
#pragma once

#include "slingshot_client.h"

struct slingshot_server {
    char host[256];
    char port[sizeof "65535"];
    char label[256 + sizeof "[]:65535"]; /* as it was written */
};

struct slingshot_servers {
    size_t count;
    struct slingshot_server list[SLINGSHOT_MAX_SERVERS];
};

/* Returns NULL, or what is wrong with `text`. Looks nothing up. */
const char *slingshot_parse_servers(const char *text, struct slingshot_servers *servers);
