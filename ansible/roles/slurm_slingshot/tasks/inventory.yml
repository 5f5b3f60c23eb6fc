---
- name: Note the values that the whole cluster must share
  ansible.builtin.set_fact:
    __slingshot_shared: >-
      slingshot_min_nodes={{ slingshot_min_nodes }}, slingshot_addrs_per_job={{ slingshot_addrs_per_job }},
      slingshot_port={{ slingshot_port }}
    __slingshot_line: "{{ lookup('ansible.builtin.template', 'plugin-line.j2') | trim }}"

- name: Refuse an inventory with mistakes
  ansible.builtin.fail:
    msg: "{{ __slingshot_mistakes }}"
  vars:
    __slingshot_mistakes: "{{ (lookup('ansible.builtin.template', 'mistakes.j2') or '') | trim }}"
  when: __slingshot_mistakes | length > 0
