/* A libFuzzer target: a carrier gives a whole grant or none, and survives being rewritten. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "carrier.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct slingshot_grant zero;
    struct slingshot_grant grant, again;
    char *text = strndup((const char *)data, size), rewritten[CARRIER_SIZE];

    enum verdict verdict = carrier_parse(text, &grant);
    uint32_t async_nodes = carrier_async_nodes(text);
    char step[CARRIER_STEP_SIZE], step_again[CARRIER_STEP_SIZE];
    carrier_step(text, step);
    free(text);
    if (verdict == VERDICT_GRANTED)
        assert(grant.name[0] && grant.token[0] && grant.url[0]);
    else
        assert(memcmp(&grant, &zero, sizeof zero) == 0);

    carrier_format(verdict, &grant, rewritten);
    if (async_nodes)
        carrier_mark_async(async_nodes, rewritten);
    carrier_mark_step(step, rewritten);
    carrier_step(rewritten, step_again);
    assert(strcmp(step, step_again) == 0);
    assert(carrier_async_nodes(rewritten) == async_nodes);
    assert(carrier_parse(rewritten, &again) == verdict);
    assert(memcmp(&grant, &again, sizeof grant) == 0);
    return 0;
}
