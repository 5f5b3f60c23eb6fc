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

- name: Install the job submit script
  when: __slingshot_installed
  vars:
    __slingshot_ours: "{{ slingshot_slurm_dir }}/hwcoll.lua"
    __slingshot_theirs: "{{ slingshot_slurm_dir }}/job_submit.lua"
    __slingshot_hook: dofile({{ __slingshot_ours | to_json(ensure_ascii=false) }}).chain()
    __slingshot_text: "{{ __slingshot_script.stdout }}"
  block:
    - name: Read the packaged script
      ansible.builtin.slurp:
        src: /usr/share/slurm-slingshot/job_submit.lua
      register: __slingshot_sample

    - name: Write it as hwcoll.lua, with the threshold and the quota
      ansible.builtin.copy:
        content: >-
          {{ __slingshot_sample.content | b64decode
          | replace(' min_nodes = 1,', ' min_nodes = ' ~ slingshot_min_nodes ~ ',', 1)
          | replace(' addrs_per_job = nil,', ' addrs_per_job = ' ~ slingshot_addrs_per_job ~ ',', 1) }}
        dest: "{{ __slingshot_ours }}"
        mode: "0644"
        validate: >-
          env DRAFT=%s lua -e "local hwcoll = dofile(os.getenv('DRAFT')); hwcoll.chain();
          assert(hwcoll.min_nodes == {{ slingshot_min_nodes }} and hwcoll.addrs_per_job == {{ slingshot_addrs_per_job }})"

    - name: Write a job_submit.lua that loads it, unless there is one
      ansible.builtin.copy:
        content: |
          -- Your own slurm_job_submit and slurm_job_modify may go above this line.
          {{ __slingshot_hook }}
        dest: "{{ __slingshot_theirs }}"
        force: false
        mode: "0644"
        validate: env DRAFT=%s lua -e "dofile(os.getenv('DRAFT'))"
      register: __slingshot_created

    - name: Read job_submit.lua
      ansible.builtin.command:
        argv: [grep, -aE, "dofile|chain", "{{ __slingshot_theirs }}"]
        expand_argument_vars: false
      register: __slingshot_script
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Say so if it does not follow the inventory
      ansible.builtin.debug:
        msg: >-
          {{ __slingshot_theirs }} was left alone, and does not take its settings from hwcoll.lua.
          After your functions, it should have only this line of ours: {{ __slingshot_hook }}
      when:
        - __slingshot_created is not changed
        - __slingshot_text is not search(__slingshot_patterns.loads_lua) or __slingshot_text is search(__slingshot_patterns.overrides_lua)

    - name: Compare the ages of the two scripts
      ansible.builtin.stat:
        path: "{{ item }}"
        follow: true
        get_checksum: false
      loop: ["{{ __slingshot_ours }}", "{{ __slingshot_theirs }}"]
      register: __slingshot_ages

    - name: Touch job_submit.lua, the only file that slurmctld watches
      ansible.builtin.file:  # noqa: risky-file-permissions (they are the site's)
        path: "{{ __slingshot_theirs }}"
        state: touch
      when:
        - __slingshot_text is search(__slingshot_patterns.loads_lua)
        - __slingshot_ages.results[0].stat.mtime | default(0) > __slingshot_ages.results[1].stat.mtime
