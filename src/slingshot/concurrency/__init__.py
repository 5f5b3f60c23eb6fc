"""Threads, waiting and retrying, with nothing in them about Slurm or the fabric. Internal."""
