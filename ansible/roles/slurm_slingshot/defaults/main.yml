---
# docs/ansible.md explains these.

# Required. For a trial beside Slurm's own plugin, keep the first below that one's hwcoll_num_nodes.
slingshot_min_nodes:
slingshot_addrs_per_job:

# The folder on the control node with the built packages. If empty, the hosts' repositories.
slingshot_packages: ""

slingshot_settings: {}
slingshot_rules: []
slingshot_plugin_arguments: {}
slingshot_fm_authdir: /etc/wlm-client-auth
slingshot_fm_files: {}

slingshot_state_dir: ""
slingshot_listen_ip: ""
slingshot_port: 6825
slingshot_servers: "{{ groups['slingshot_daemons'] | default([]) }}"
slingshot_daemon_user: root
slingshot_auth: munge
slingshot_daemon_auth: "{{ slingshot_auth }}"
slingshot_munge_socket: ""

slingshot_slurm_dir: /etc/slurm
slingshot_plugstack: "{{ slingshot_slurm_dir }}/plugstack.conf"
slingshot_slurm_path: /usr/local/bin:/usr/bin:/bin
slingshot_configless: false

slingshot_sodium_package: "{{ 'libsodium23' if ansible_facts.pkg_mgr in ['apt', 'zypper'] else 'libsodium' }}"

slingshot_verify: true
slingshot_verify_arguments: []
