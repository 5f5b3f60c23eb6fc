/* A libFuzzer target: the input as what a sack socket answers to each of the two requests. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "claims.h"
#include "sack.h"

static void answer(const uint8_t *data, size_t size, bool create)
{
    struct slingshot_limit limit = {.deadline_ms = slingshot_now_ms() + 60000, .cancel_fd = -1};
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    assert(write(ends[1], data, size) == (ssize_t)size && shutdown(ends[1], SHUT_WR) == 0);
    if (create) {
        char *token;
        if (slingshot_sack_create(ends[0], "payload", 7, &limit, &token) == 0)
            assert(slingshot_is_token(token) && memcmp(data + 4, token, strlen(token)) == 0);
        free(token);
    } else {
        bool valid = size >= 4 && memcmp(data, "\0\0\0\0", 4) == 0;
        assert((slingshot_sack_verify(ends[0], "a.b.c", &limit) == 0) == valid);
    }
    close(ends[0]);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    answer(data, size, true);
    answer(data, size, false);
    return 0;
}
