---
# An upgrade restarts the daemon, so it too must wait for this host's turn.
- name: Install the daemon
  vars:
    __slingshot_package: slurm-slingshot
    __slingshot_extras: []
  block:
    - name: Bring its package
      ansible.builtin.import_tasks: bring.yml

    - name: Install its package
      ansible.builtin.import_tasks: install.yml

- name: Check before anything is replaced
  ansible.builtin.import_tasks: rehearse.yml

# The role's own copy outlasts a run that was interrupted between writing and reloading.
- name: Read the settings that the daemon may be running with
  ansible.builtin.command:
    argv: [cat, "{{ item }}"]
    removes: "{{ item }}"
  loop: ["{{ __slingshot_conf }}", "{{ __slingshot_store }}/applied"]
  register: __slingshot_before
  check_mode: false
  changed_when: false

- name: Make the folders
  ansible.builtin.command:
    argv: [install, -d, -m, "755", "{{ item }}"]
    creates: "{{ item }}"
    expand_argument_vars: false
  loop: >-
    {{ [__slingshot_conf, __slingshot_drop_in, __slingshot_socket_drop_in] | map('dirname') | list
    + ([slingshot_fm_authdir] if slingshot_fm_files else []) }}

- name: Make the state folder
  ansible.builtin.file:
    path: "{{ slingshot_state_dir }}"
    state: directory
    owner: "{{ slingshot_daemon_user }}"
    mode: "0750"
  when: slingshot_state_dir | length > 0

- name: Write the fabric manager's credentials
  ansible.builtin.copy:
    content: "{{ slingshot_fm_files[item] }}"
    dest: "{{ slingshot_fm_authdir }}/{{ item }}"
    owner: "{{ slingshot_daemon_user }}"
    mode: "0600"
  loop: "{{ slingshot_fm_files | list }}"
  no_log: true
  diff: false

- name: Write slingshot.conf
  ansible.builtin.template:
    src: slingshot.conf.j2
    dest: "{{ __slingshot_conf }}"
    mode: "0644"
    follow: true
    backup: true
    validate: "{{ __slingshot_admin }} config check %s --as {{ __slingshot_conf }}"
  register: __slingshot_written

- name: Write the unit's drop-in
  ansible.builtin.template:
    src: drop-in.conf.j2
    dest: "{{ __slingshot_drop_in }}"
    mode: "0644"

- name: Write the socket unit's drop-in
  ansible.builtin.copy:
    content: |
      # Written by the Ansible role slurm_slingshot.
      [Socket]
      ListenStream=
      ListenStream={{ __slingshot_own_settings.listen | regex_replace('^:', '') }}
    dest: "{{ __slingshot_socket_drop_in }}"
    mode: "0644"

- name: Bring the service in line
  ansible.builtin.include_tasks: service.yml
  when: __slingshot_installed
