/* Linked with --wrap, so that a test can have slow or odd name services without a network. */
#include <netdb.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

int __real_getaddrinfo(const char *, const char *, const struct addrinfo *, struct addrinfo **);
int __real_getpwnam_r(const char *, struct passwd *, char *, size_t, struct passwd **);

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    while (strcmp(host, "hangs.test") == 0)
        pause();
    if (strcmp(host, "unknown.test") == 0)
        return EAI_NONAME;
    static _Atomic int lookups;
    if (strcmp(host, "returns.test") == 0)
        return lookups++ < 2 ? EAI_NONAME : __real_getaddrinfo("127.0.0.1", port, hints, found);
    if (strcmp(host, "several.test") != 0)
        return __real_getaddrinfo(host, port, hints, found);
    return __real_getaddrinfo("127.0.0.2", port, hints, found) ||
           __real_getaddrinfo("127.0.0.1", port, hints, &(*found)->ai_next);
}

int __wrap_getpwnam_r(const char *name, struct passwd *entry, char *strings, size_t size,
                      struct passwd **found)
{
    while (strcmp(name, "hangs") == 0)
        pause();
    return __real_getpwnam_r(name, entry, strings, size, found);
}
