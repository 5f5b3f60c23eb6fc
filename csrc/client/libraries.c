#include "libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct library {
    const char *files[4]; /* the names to try, ending in NULL */
    bool (*bind)(void *handle);
    atomic_bool loaded;
};

static struct slingshot_munge munge;
static struct slingshot_sodium sodium;

#define BIND(table, prefix, name) ((table.name = dlsym(handle, prefix #name)) != NULL)

static bool bind_munge(void *handle)
{
    return BIND(munge, "munge_", ctx_create) && BIND(munge, "munge_", ctx_destroy) &&
           BIND(munge, "munge_", ctx_set) && BIND(munge, "munge_", ctx_strerror) &&
           BIND(munge, "munge_", strerror) && BIND(munge, "munge_", encode) &&
           BIND(munge, "munge_", decode);
}

static bool bind_sodium(void *handle)
{
    return BIND(sodium, "", sodium_init) && BIND(sodium, "", sodium_base642bin) &&
           BIND(sodium, "", crypto_box_keypair) && BIND(sodium, "", crypto_box_seal) &&
           BIND(sodium, "", crypto_box_seal_open) && sodium.sodium_init() >= 0;
}

/* A library stays loaded for good, because a helper thread may outlive its caller. */
static bool load(struct library *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (library->loaded)
        return true;

    pthread_mutex_lock(&lock);
    for (const char *const *file = library->files; *file && !library->loaded; file++) {
        void *handle = dlopen(*file, RTLD_LAZY | RTLD_LOCAL);
        library->loaded = handle && library->bind(handle);
        if (handle && !library->loaded)
            dlclose(handle);
    }
    pthread_mutex_unlock(&lock);
    return library->loaded;
}

const struct slingshot_munge *slingshot_load_munge(void)
{
    static struct library library = {.files = {"libmunge.so.2"}, .bind = bind_munge};
    return load(&library) ? &munge : NULL;
}

const struct slingshot_sodium *slingshot_load_sodium(void)
{
    static struct library library = {
        .files = {"libsodium.so.23", "libsodium.so.26", "libsodium.so"}, .bind = bind_sodium};
    return load(&library) ? &sodium : NULL;
}
