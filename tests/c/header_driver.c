/* Prints the options that the plugin finds in the batch script on standard input. */
#include "header.h"

int main(void)
{
    struct header header;
    header_read(stdin, &header);
    for (int i = 0; i < HEADER_OPTIONS; i++)
        if (header.values[i][0])
            printf("%s=%s\n", header_names[i], header.values[i]);
    return 0;
}
