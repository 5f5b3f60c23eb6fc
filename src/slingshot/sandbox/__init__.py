"""A private Slurm cluster on this machine, for the demo and the tests. Internal."""
