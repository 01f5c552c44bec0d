---
- name: Cancel
  ansible.builtin.import_playbook: cancel.yml

- name: Teardown
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  roles:
    - teardown
