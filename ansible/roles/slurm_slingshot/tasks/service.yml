---
- name: Enable the socket, which holds the port during a restart
  ansible.builtin.systemd_service:
    name: slurm-slingshot.socket
    enabled: true
    daemon_reload: "{{ not ansible_check_mode }}"
  register: __slingshot_socket

# systemd opens no socket for a service that is running.
- name: Open the socket afresh
  when: >-
    __slingshot_socket.status.ActiveState != 'active'
    or 'listen=' ~ __slingshot_own_settings.listen not in __slingshot_before.results[1].stdout_lines | map('replace', '"', '')
  ansible.builtin.systemd_service:
    name: slurm-slingshot.{{ item.unit }}
    state: "{{ item.state }}"
  loop:
    - {unit: socket, state: stopped}
    - {unit: service, state: stopped}
    - {unit: socket, state: started}

- name: Enable the service
  ansible.builtin.systemd_service:
    name: slurm-slingshot.service
    enabled: true
  register: __slingshot_unit

# The package restarts the daemon, unless the old settings or the host's policy prevent that.
- name: Ask whether the daemon runs code that an upgrade has replaced
  ansible.builtin.command:
    argv: [grep, -qs, "{{ __slingshot_lib }}/.* (deleted)$", "/proc/{{ __slingshot_unit.status.MainPID }}/maps"]
    expand_argument_vars: false
  register: __slingshot_outdated
  check_mode: false
  changed_when: false
  failed_when: false

- name: Restart, reload or start the daemon
  ansible.builtin.systemd_service:
    name: slurm-slingshot.service
    state: >-
      {{ 'started' if __slingshot_unit.status.MainPID == '0'
      else 'restarted' if __slingshot_outdated.rc == 0 or __slingshot_versions | unique | length > 1
      else 'reloaded' if __slingshot_written is changed or __slingshot_old[1] != __slingshot_new | trim
      else 'started' }}
  vars:
    __slingshot_old: "{{ __slingshot_before.results | map(attribute='stdout') | list }}"
    __slingshot_new: "{{ __slingshot_conf_text ~ __slingshot_unit_text }}"
    # The lines that need a restart: as wanted, as found on disk, and as last applied.
    __slingshot_versions: >-
      {{ [__slingshot_new, [__slingshot_old[0], __slingshot_unit_text] | join(__slingshot_newline), __slingshot_old[1]]
      | map('regex_findall', __slingshot_restart_lines) | map('sort') | list }}
    __slingshot_newline: "\n"

- name: Remember what it runs with
  ansible.builtin.copy:
    content: "{{ __slingshot_conf_text ~ __slingshot_unit_text }}"
    dest: "{{ __slingshot_store }}/applied"
    mode: "0644"
  diff: false
