---
- name: Have configless nodes fetch plugstack.conf
  when: slingshot_configless | bool
  block:
    - name: Read the line that they were last sent
      ansible.builtin.lineinfile:
        path: "{{ __slingshot_store }}/sent"
        line: "{{ __slingshot_line }}"
        create: true
        mode: "0644"
      check_mode: true
      diff: false
      register: __slingshot_unsent

    - name: Reconfigure Slurm  # noqa: no-handler (it must come before verify)
      ansible.builtin.command: scontrol reconfigure
      environment: "{{ __slingshot_environment }}"
      changed_when: true
      throttle: 1
      when: __slingshot_unsent is changed

    - name: Remember the line
      ansible.builtin.copy:
        content: "{{ __slingshot_line }}\n"
        dest: "{{ __slingshot_store }}/sent"
        mode: "0644"
      diff: false

- name: Write slingshot.conf for the job submit script, where no daemon has one
  ansible.builtin.template:
    src: slingshot.conf.j2
    dest: "{{ slingshot_slurm_dir }}/slingshot.conf"
    mode: "0644"
    backup: true
  when: not __slingshot_is_daemon

- name: Install the job submit script
  when: __slingshot_installed
  vars:
    __slingshot_theirs: "{{ slingshot_slurm_dir }}/job_submit.lua"
    __slingshot_hook: dofile({{ (slingshot_slurm_dir ~ '/hwcoll.lua') | to_json(ensure_ascii=false) }}).chain()
  block:
    - name: Copy it as hwcoll.lua
      ansible.builtin.copy:
        src: /usr/share/slurm-slingshot/job_submit.lua
        remote_src: true
        dest: "{{ slingshot_slurm_dir }}/hwcoll.lua"
        mode: "0644"

    - name: Write a job_submit.lua that loads it, unless there is one
      ansible.builtin.copy:
        content: |
          -- Your own slurm_job_submit and slurm_job_modify may go above this line.
          {{ __slingshot_hook }}
        dest: "{{ __slingshot_theirs }}"
        force: false
        mode: "0644"
      register: __slingshot_created

    - name: Read job_submit.lua
      ansible.builtin.slurp:
        src: "{{ __slingshot_theirs }}"
      register: __slingshot_script
      when: __slingshot_created is not changed

    - name: Say so if it does not follow the inventory
      ansible.builtin.debug:
        msg: >-
          {{ __slingshot_theirs }} was left alone, and does not take its settings from hwcoll.lua.
          After your functions, it should have only this line of ours: {{ __slingshot_hook }}
      when:
        - __slingshot_created is not changed
        - __slingshot_script.content | b64decode is not search(__slingshot_patterns.loads_lua)
          or __slingshot_script.content | b64decode is search(__slingshot_patterns.overrides_lua)

    - name: Compare the ages of the two scripts
      ansible.builtin.stat:
        path: "{{ item }}"
        follow: true
      loop: ["{{ slingshot_slurm_dir }}/hwcoll.lua", "{{ __slingshot_theirs }}"]
      register: __slingshot_ages

    - name: Touch job_submit.lua, the only file that slurmctld watches
      ansible.builtin.file:  # noqa: risky-file-permissions (they are the site's)
        path: "{{ __slingshot_theirs }}"
        state: touch
      when:
        - __slingshot_script.content | default('') | b64decode is search(__slingshot_patterns.loads_lua)
        # The copy keeps the package's mtime.
        - __slingshot_ages.results[0].stat.ctime | default(0) > __slingshot_ages.results[1].stat.mtime
