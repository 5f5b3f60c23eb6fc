---
- name: Put the plugin's line in plugstack.conf
  ansible.builtin.lineinfile:
    path: "{{ slingshot_plugstack }}"
    regexp: "{{ __slingshot_patterns.plugin_line }}"
    line: "{{ __slingshot_line }}"
    create: true
    mode: a+r  # no job starts for a user who cannot read it
