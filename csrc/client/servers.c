#include "servers.h"

#include <stdio.h>
#include <string.h>

#include "message.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static const char *parse_server(const char *text, size_t length, struct slingshot_server *server)
{
    static const char expected[] = "expected HOST:PORT or [IPV6]:PORT, separated by commas";
    if (length >= sizeof server->label)
        return "the host name is too long";
    memcpy(server->label, text, length);
    server->label[length] = '\0';

    bool bracketed = server->label[0] == '[';
    const char *host = server->label + bracketed;
    size_t host_length = strspn(host, bracketed ? NAME_CHARACTERS ":%" : NAME_CHARACTERS);
    const char *separator = bracketed ? "]:" : ":";
    if (host_length == 0 || strncmp(host + host_length, separator, strlen(separator)) != 0)
        return expected;
    if (host_length >= sizeof server->host)
        return "the host name is too long";

    uint32_t port;
    if (!slingshot_number(host + host_length + strlen(separator), &port))
        return expected;
    if (port < 1 || port > UINT16_MAX)
        return "the port must be from 1 to 65535";
    memcpy(server->host, host, host_length);
    server->host[host_length] = '\0';
    snprintf(server->port, sizeof server->port, "%hu", (uint16_t)port);
    return NULL;
}

const char *slingshot_parse_servers(const char *text, struct slingshot_servers *servers)
{
    _Static_assert(SLINGSHOT_MAX_SERVERS == 8, "the message below gives the limit");
    for (servers->count = 0; servers->count < SLINGSHOT_MAX_SERVERS;) {
        size_t length = strcspn(text, ",");
        const char *problem = parse_server(text, length, &servers->list[servers->count++]);
        if (problem || text[length] == '\0')
            return problem;
        text += length + 1;
    }
    return "at most 8 servers may be listed";
}
