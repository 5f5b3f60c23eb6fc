"""One module at a time. No root, network namespace or Slurm."""
