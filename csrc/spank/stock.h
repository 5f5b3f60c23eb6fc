/*
 * A trial: Slurm's own switch/hpe_slingshot still has fm_url, and serves the large steps. srun
 * reads that in slurm.conf, so those steps never depend on our daemon.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool stock_is_active(void);
bool stock_serves(uint32_t step_nodes);
