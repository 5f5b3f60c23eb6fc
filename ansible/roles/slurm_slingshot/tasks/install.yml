---
# Installs the file that bring.yml has copied, unless check mode left it out.
- name: Install a built package
  when: slingshot_packages | length > 0 and __slingshot_installed
  block:
    - name: Install the .deb file
      ansible.builtin.apt:
        deb: "{{ __slingshot_file }}"
      register: __slingshot_deb
      when: __slingshot_is_deb

    - name: Install the RPM file
      ansible.builtin.package:
        name: "{{ __slingshot_file }}"
        state: present
        disable_gpg_check: true  # `make rpm` does not sign it
      register: __slingshot_rpm
      when: not __slingshot_is_deb

    - name: Note that check mode has not installed it
      ansible.builtin.set_fact:
        __slingshot_installed: false
      when: ansible_check_mode and (__slingshot_deb is changed or __slingshot_rpm is changed)
