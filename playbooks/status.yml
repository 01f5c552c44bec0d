---
- name: Variables
  ansible.builtin.import_playbook: steps/variables.yml

- name: Status
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  tasks:
    - name: Show progress and time left
      fleet:
        step: show_status
