---
- name: Check the inventory
  ansible.builtin.import_tasks: inventory.yml

- name: Find the package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", pkg_mgr]
  when: ansible_facts.pkg_mgr is not defined

- name: Make the role's own folder
  ansible.builtin.file:
    path: "{{ __slingshot_store }}"
    state: directory
    mode: "0755"

- name: Bring the plugin's package
  ansible.builtin.import_tasks: bring.yml
  vars:
    __slingshot_package: slurm-slingshot-plugin
    __slingshot_extras: "{{ [slingshot_sodium_package] if 'slurm' in slingshot_daemon_auth | lower else [] }}"

# Before it replaces a working plugin, and before a daemon takes settings that nodes cannot follow.
- name: Check the plugin and its line
  ansible.builtin.script: check-plugin-line
  environment:
    PATH: "{{ __slingshot_environment.PATH }}"
    LINE: "{{ __slingshot_line }}"
    PLUGSTACK: "{{ slingshot_plugstack }}"
    PACKAGE: "{{ __slingshot_file if slingshot_packages else '' }}"
  vars:
    __slingshot_package: slurm-slingshot-plugin
  check_mode: false
  changed_when: false
  when: __slingshot_installed

- name: Set up the daemons one at a time, so that another can answer meanwhile
  ansible.builtin.include_tasks: daemon.yml
  loop: "{{ __slingshot_daemons if __slingshot_is_daemon else [] }}"
  loop_control:
    loop_var: __slingshot_turn
  when: __slingshot_turn == inventory_hostname

- name: Activate no plugin without a daemon
  ansible.builtin.fail:
    msg: No host of slingshot_daemons could be set up. Mend that, or leave them out with --limit.
  when: __slingshot_daemons == [] and groups['slingshot_daemons'] | intersect(ansible_play_hosts_all) != []

# A node must be ready before a step is sent to it, so the hosts that start steps come last.
- name: Install the plugin
  vars:
    __slingshot_package: slurm-slingshot-plugin
  block:
    - name: Install it on compute nodes
      ansible.builtin.import_tasks: install.yml
      when: __slingshot_is_compute

    - name: Install it on the other hosts
      ansible.builtin.import_tasks: install.yml
      when: not __slingshot_is_compute

- name: Activate the plugin on compute nodes
  ansible.builtin.import_tasks: plugstack.yml
  when: __slingshot_is_compute and not slingshot_configless | bool

- name: Activate the plugin on the other hosts
  ansible.builtin.import_tasks: plugstack.yml
  when: __slingshot_is_controller if slingshot_configless | bool else not __slingshot_is_compute

- name: Set up the controllers
  ansible.builtin.include_tasks: controller.yml
  when: __slingshot_is_controller

- name: Verify with a real step
  when:
    - slingshot_verify | bool and not ansible_check_mode
    - __slingshot_is_daemon and inventory_hostname == __slingshot_daemons[0]
  ansible.builtin.command:
    argv: "{{ [__slingshot_admin, '--config', __slingshot_conf, 'verify'] + slingshot_verify_arguments | map('string') | list }}"
    expand_argument_vars: false
  environment: "{{ __slingshot_environment }}"
  changed_when: false
