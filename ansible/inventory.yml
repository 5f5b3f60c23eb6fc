---
# A sample: copy it, and write your own hosts and values. docs/ansible.md lists every variable.
all:
  vars:
    slingshot_packages: "{{ playbook_dir }}/../dist"
    slingshot_min_nodes: 64
    slingshot_addrs_per_job: 15
    slingshot_settings:
      fm_url: https://fm.example.org/apis/fabric-manager
      # operators: [alice, "@helpdesk"]
  children:
    slingshot_daemons:
      hosts:
        ctl1.example.org:
      vars:
        slingshot_fm_files:
          endpoint: https://login.example.org/token
          client-id: slurm
          # Define this in a vault, and add --extra-vars @FILE --ask-vault-pass to the command.
          client-secret: "{{ vault_fm_client_secret }}"
    slingshot_controllers:
      hosts:
        ctl1.example.org:
    slingshot_compute:
      hosts:
        nid[0001:0128].example.org:
    slingshot_login:
      hosts:
        login[1:2].example.org:
