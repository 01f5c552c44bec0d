---
- name: Provision and launch
  ansible.builtin.import_playbook: provision.yml
  vars:
    study_purpose: bench

- name: Wait and collect
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  roles:
    - role: results
      vars:
        results_wait: true
      when: preflight.state in ['ready', 'running'] and gave_up is not defined
