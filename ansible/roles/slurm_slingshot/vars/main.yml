---
# Internal. The paths are those of the packages.
__slingshot_admin: /usr/bin/slingshot-admin
__slingshot_lib: /usr/lib/slurm-slingshot
__slingshot_conf: /etc/slurm/slingshot.conf
__slingshot_drop_in: /etc/systemd/system/slurm-slingshot.service.d/ansible.conf
__slingshot_socket_drop_in: /etc/systemd/system/slurm-slingshot.socket.d/ansible.conf
# Holds the copied packages, and what the daemon was last started or reloaded with.
__slingshot_store: /var/lib/slurm-slingshot-ansible
__slingshot_is_deb: "{{ ansible_facts.pkg_mgr == 'apt' }}"
# Where the built package that __slingshot_package names is copied to.
__slingshot_file: "{{ __slingshot_store }}/{{ __slingshot_package }}.{{ 'deb' if __slingshot_is_deb else 'rpm' }}"
__slingshot_environment:
  PATH: "{{ slingshot_slurm_path }}:/usr/sbin:/usr/bin:/sbin:/bin"

# False if check mode would have had to install a package.
__slingshot_installed: true
__slingshot_is_daemon: "{{ 'slingshot_daemons' in group_names }}"
__slingshot_is_controller: "{{ 'slingshot_controllers' in group_names }}"
__slingshot_is_compute: "{{ 'slingshot_compute' in group_names }}"
__slingshot_daemons: "{{ groups['slingshot_daemons'] | select('in', ansible_play_hosts) | list }}"

__slingshot_own_settings:
  hwcoll_num_nodes: "{{ slingshot_min_nodes }}"
  hwcoll_addrs_per_job: "{{ slingshot_addrs_per_job }}"
  listen: "{{ slingshot_listen_ip }}:{{ slingshot_port }}"
  state_dir: "{{ slingshot_state_dir }}"
  auth: "{{ slingshot_daemon_auth }}"
  munge_socket: "{{ slingshot_munge_socket }}"
  fm_authdir: "{{ slingshot_fm_authdir }}"
__slingshot_own_arguments:
  server: "{{ slingshot_servers | map('regex_replace', '$', ':' ~ slingshot_port) | join(',') }}"
  min_nodes: "{{ slingshot_min_nodes }}"
  auth: "{{ '' if slingshot_auth == 'munge' else slingshot_auth }}"
  munge_socket: "{{ slingshot_munge_socket }}"
  daemon_user: "{{ '' if slingshot_daemon_user == 'root' else slingshot_daemon_user }}"

__slingshot_conf_text: "{{ lookup('ansible.builtin.template', 'slingshot.conf.j2') }}"
__slingshot_unit_text: "{{ lookup('ansible.builtin.template', 'drop-in.conf.j2') }}"

# The keys that a reload does not take up. A test compares this with the daemon's own list.
__slingshot_restart_keys:
  - fm_url
  - fm_mtls_url
  - fm_connections
  - listen
  - auth
  - munge_socket
  - state_dir
  - metrics_listen
  - slurmrestd_url
  - slurmrestd_token_file
  - slurm_user
# Finds their lines, and those of the unit's drop-in.
__slingshot_restart_lines: >-
  (?im)^[ \t]*(?:{{ __slingshot_restart_keys | join('|') }}|User|Environment)[ \t]*=.*$

__slingshot_patterns:
  count: '[1-9][0-9]*\Z'
  key: '[A-Za-z_]+\Z'
  ip: '(\d+(\.\d+){3}|\[[0-9a-fA-F:]+\])?\Z'
  folder: '(/[\w.+-]+)*/?\Z'
  file_name: '[\w+-][\w.+-]*\Z'
  user: '\w[\w.-]*\Z'
  # Neither file has a way to write these characters in a value.
  not_in_conf: '["\x00-\x1f\x7f]'
  not_in_plugstack: '[\s#\x00-\x1f\x7f]'
  plugin_line: '^\s*(optional|required)\s+([^\s#]*/)?spank_slingshot\.so(\s|#|$)'
  loads_lua: '(?m)^(?:(?!--).)*dofile.*hwcoll\.lua'
  overrides_lua: '(?m)^(?:(?!--).)*chain\s*\(?\s*\{\s*\w'
