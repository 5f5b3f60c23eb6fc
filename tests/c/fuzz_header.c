/* A libFuzzer target: whatever the script, each option's value is a string of one line. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "header.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *script = size ? fmemopen((void *)data, size, "r") : NULL;
    if (!script)
        return 0;
    struct header header;
    header_read(script, &header);
    fclose(script);
    for (int i = 0; i < HEADER_OPTIONS; i++)
        assert(memchr(header.values[i], 0, HEADER_VALUE_SIZE) && !strchr(header.values[i], '\n'));
    return 0;
}
