"""`slingshot-admin run`: collectives for a launcher other than srun."""
