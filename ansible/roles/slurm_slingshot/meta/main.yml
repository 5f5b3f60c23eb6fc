---
galaxy_info:
  author: slurm-slingshot
  description: HPE Slingshot hardware collectives for Slurm jobs
  license: GPL-2.0-or-later
  min_ansible_version: "2.16"
dependencies: []
