---
# Brings the package that __slingshot_package names to the host. It replaces nothing that is installed.
- name: Copy a built package
  when: slingshot_packages | length > 0
  vars:
    __slingshot_glob: "{{ slingshot_packages }}/{{ __slingshot_package }}{{ '_*.deb' if __slingshot_is_deb else '-[0-9]*.rpm' }}"
    __slingshot_files: "{{ query('ansible.builtin.fileglob', __slingshot_glob) }}"
  block:
    - name: Refuse to guess which file is meant
      ansible.builtin.fail:
        msg: "{{ __slingshot_files | length }} files match {{ __slingshot_glob }}; slingshot_packages must have exactly one."
      when: __slingshot_files | length != 1

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ __slingshot_files[0] }}"
        dest: "{{ __slingshot_file }}"
        mode: "0644"
      diff: false
      register: __slingshot_copy

- name: Install what is missing from the host's repositories
  ansible.builtin.package:
    name: "{{ __slingshot_wanted }}"
    state: present
  vars:
    __slingshot_wanted: "{{ ([] if slingshot_packages else [__slingshot_package]) + __slingshot_extras }}"
  register: __slingshot_others
  when: __slingshot_wanted | length > 0

- name: Note that check mode has left a package out
  ansible.builtin.set_fact:
    __slingshot_installed: false
  when: ansible_check_mode and (__slingshot_copy is changed or __slingshot_others is changed)
