"""The plugin and the daemon on real Slurm."""
