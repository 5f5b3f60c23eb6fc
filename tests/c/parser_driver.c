/*
 * Prints what the plugin's parsers make of their input.
 *
 *     parser_driver settings [ARGUMENT]...
 *     parser_driver carrier TEXT
 */
#include <stdio.h>
#include <string.h>

#include "carrier.h"
#include "servers.h"
#include "settings.h"

static void print_settings(int argc, char **argv)
{
    struct settings settings;
    settings_parse(argc, argv, &settings);
    const struct slingshot_client *client = &settings.client;
    printf("server=%s\n", client->servers ? client->servers : "");
    struct slingshot_servers servers = {0};
    if (client->servers)
        slingshot_parse_servers(client->servers, &servers);
    printf("addresses=");
    for (size_t i = 0; i < servers.count; i++)
        printf("%s%s/%s", i ? " " : "", servers.list[i].host, servers.list[i].port);
    printf("\ndefault_timeout_ms=%d\n", SLINGSHOT_DEFAULT_TIMEOUT_MS);
    const char *socket = client->munge_socket ? client->munge_socket : "";
    bool slurm = strcmp(socket, SLINGSHOT_AUTH_SLURM) == 0;
    printf("auth=%s\nmunge_socket=%s\n", slurm ? "slurm" : "munge", slurm ? "" : socket);
    printf("daemon_user=%s\n", client->daemon_user ? client->daemon_user : "");
    printf("timeout_ms=%d\nmin_nodes=%u\n", client->timeout_ms, settings.min_nodes);
    printf("require_wait=%u\n", settings.require_wait);
    printf("default=%s\nproblem=%s\n", settings.off_by_default ? "off" : "auto", settings.problem);
}

/* The carrier is printed as srun would write it, so a good one comes back unchanged. */
static void print_carrier(const char *text)
{
    struct slingshot_grant grant;
    char again[CARRIER_SIZE];
    carrier_format(carrier_parse(text, &grant), &grant, again);
    fputs(again, stdout);
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "settings") == 0)
        print_settings(argc - 2, argv + 2);
    else
        print_carrier(argv[2]);
    return 0;
}
