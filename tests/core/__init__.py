"""The service against the simulator and a Slurm in memory. No root or network namespace."""
