/* What Slurm spends on any SPANK plugin: this one does nothing. */
#include <slurm/spank.h>

SPANK_PLUGIN(empty, 1)

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    (void)spank, (void)argc, (void)argv;
    return ESPANK_SUCCESS;
}
