/* A libFuzzer target: whatever a daemon sends, what the client keeps of it is printable. */
#include <assert.h>
#include <string.h>

#include "message.h"

#define NONCE "00112233445566778899aabbccddeeff"
#define IS_TEXT(field)                                                                             \
    (strnlen(field, sizeof field) < sizeof field && slingshot_is_text(field, strlen(field)))

static void check(const char *message, size_t length, bool to_grant)
{
    static const struct slingshot_grant zero;
    struct slingshot_reply reply;
    const char *problem = slingshot_parse_reply(message, length, NONCE, to_grant, &reply);
    const struct slingshot_grant *grant = &reply.grant;

    if (!problem) {
        assert(memmem(message, length, "nonce=" NONCE "\n", strlen("nonce=" NONCE "\n")));
        assert(reply.reason[0] && IS_TEXT(reply.reason));
    }
    if (!problem && to_grant && reply.status == SLINGSHOT_OK) {
        assert(grant->name[0] && grant->token[0] && grant->url[0]);
        assert(IS_TEXT(grant->name) && IS_TEXT(grant->token));
        assert(IS_TEXT(grant->url) && IS_TEXT(grant->cacert));
    } else {
        assert(memcmp(grant, &zero, sizeof zero) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char shown[64];
    check((const char *)data, size, true);
    check((const char *)data, size, false);
    slingshot_copy_printable(shown, sizeof shown, (const char *)data, size);
    assert(IS_TEXT(shown));
    return 0;
}
