#include "carrier.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "message.h"

void carrier_format(enum verdict verdict, const struct slingshot_grant *grant,
                    char text[CARRIER_SIZE])
{
    if (verdict != VERDICT_GRANTED) {
        static const char *const names[] = {
            [VERDICT_WITHOUT] = "without", [VERDICT_FAIL] = "fail", [VERDICT_STOCK] = "stock"};
        snprintf(text, CARRIER_SIZE, "v=1\nverdict=%s\n", names[verdict]);
        return;
    }
    snprintf(text, CARRIER_SIZE,
             "v=1\nverdict=granted\nname=%s\ntoken=%s\nurl=%s\ncacert=%s\naddrs=%" PRIu32
             "\nmin_nodes=%" PRIu32 "\n",
             grant->name, grant->token, grant->url, grant->cacert, grant->addrs, grant->min_nodes);
}

void carrier_mark_async(uint32_t nodes, char text[CARRIER_SIZE])
{
    size_t length = strlen(text);
    snprintf(text + length, CARRIER_SIZE - length, "async_nodes=%" PRIu32 "\n", nodes);
}

void carrier_mark_step(const char step[CARRIER_STEP_SIZE], char text[CARRIER_SIZE])
{
    size_t length = strlen(text);
    snprintf(text + length, CARRIER_SIZE - length, "step=%s\n", step);
}

/* 0 unless `text` is a carrier. */
static size_t checked_length(const char *text)
{
    size_t length = text ? strnlen(text, CARRIER_SIZE) : 0;
    bool valid = length < CARRIER_SIZE && slingshot_is_message(text, length) &&
                 slingshot_has(text, length, "v", "1");
    return valid ? length : 0;
}

uint32_t carrier_async_nodes(const char *text)
{
    bool repeated = false;
    uint32_t nodes = 0;
    struct slingshot_value value =
        slingshot_find(text, checked_length(text), "async_nodes", &repeated);
    slingshot_parse_number(value.text, value.length, &nodes);
    return nodes;
}

void carrier_step(const char *text, char step[CARRIER_STEP_SIZE])
{
    bool repeated = false;
    struct slingshot_value value = slingshot_find(text, checked_length(text), "step", &repeated);
    memset(step, 0, CARRIER_STEP_SIZE);
    if (value.text && value.length < CARRIER_STEP_SIZE)
        memcpy(step, value.text, value.length);
}

enum verdict carrier_parse(const char *text, struct slingshot_grant *grant)
{
    size_t length = checked_length(text);
    slingshot_wipe(grant);
    if (!length)
        return VERDICT_WITHOUT;
    if (slingshot_has(text, length, "verdict", "fail"))
        return VERDICT_FAIL;
    if (slingshot_has(text, length, "verdict", "stock"))
        return VERDICT_STOCK;
    if (slingshot_has(text, length, "verdict", "granted") &&
        slingshot_read_grant(text, length, grant))
        return VERDICT_GRANTED;
    return VERDICT_WITHOUT;
}
