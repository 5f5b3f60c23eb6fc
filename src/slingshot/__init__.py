"""HPE Slingshot hardware collectives for Slurm jobs."""

__version__ = "0.1.0"
