---
- name: Roll out Slingshot hardware collectives
  hosts: slingshot_daemons:slingshot_controllers:slingshot_compute:slingshot_login
  become: true
  gather_facts: false
  # The role's order relies on each task ending on every host before the next begins.
  strategy: linear
  # A failure stops the roll-out. A node that is unreachable does not.
  max_fail_percentage: 0
  roles:
    - slurm_slingshot
