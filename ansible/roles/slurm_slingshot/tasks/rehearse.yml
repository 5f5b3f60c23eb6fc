---
- name: Try the new settings and credentials in a temporary folder
  when: __slingshot_installed
  check_mode: false
  diff: false
  block:
    - name: Make the temporary folder
      ansible.builtin.tempfile:
        state: directory
      register: __slingshot_draft
      changed_when: false

    - name: Copy the present credentials into it, and give it to the daemon's user
      ansible.builtin.shell: >-
        mkdir -m 755 "$DRAFT" && if [ -d "$PRESENT" ]; then cp -RLp "$PRESENT/." "$DRAFT"; fi
        && chown "$OWNER" "$DRAFT/.."
      environment:
        OWNER: "{{ slingshot_daemon_user }}"
        PRESENT: "{{ slingshot_fm_authdir }}"
        DRAFT: "{{ __slingshot_draft.path }}/fm"
      changed_when: false

    - name: Add the new credentials
      ansible.builtin.copy:
        content: "{{ slingshot_fm_files[item] }}"
        dest: "{{ __slingshot_draft.path }}/fm/{{ item }}"
        owner: "{{ slingshot_daemon_user }}"
        mode: "0600"
      loop: "{{ slingshot_fm_files | list }}"
      no_log: true
      changed_when: false

    - name: Add the new settings
      ansible.builtin.copy:
        content: "{{ __slingshot_conf_text | replace(slingshot_fm_authdir, __slingshot_draft.path ~ '/fm') }}"
        dest: "{{ __slingshot_draft.path }}/slingshot.conf"
        mode: "0644"
      changed_when: false

    - name: Check them as the daemon's user
      ansible.builtin.command:
        argv: >-
          {{ ['runuser', '-u', slingshot_daemon_user, '--', __slingshot_admin, 'config', 'check',
          __slingshot_draft.path ~ '/slingshot.conf', '--as', __slingshot_conf] }}
        chdir: /
      environment: "{{ __slingshot_environment }}"
      changed_when: false
  rescue:
    - name: Note why they failed
      ansible.builtin.set_fact:
        __slingshot_refusal: "{{ ansible_failed_result.stderr | default(ansible_failed_result.msg) | default('See the error above.') }}"
  always:
    - name: Remove the temporary folder
      ansible.builtin.file:
        path: "{{ __slingshot_draft.path }}"
        state: absent
      when: __slingshot_draft.path is defined
      changed_when: false

# max_fail_percentage overlooks a failure in a block that has `always`, and the other hosts would go on.
- name: Refuse settings that failed the check
  ansible.builtin.fail:
    msg: "{{ __slingshot_refusal }}"
  when: __slingshot_refusal is defined
