---
- name: Variables
  ansible.builtin.import_playbook: steps/variables.yml

- name: Cancel
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  tasks:
    - name: Stop the study, its server and its client
      fleet:
        step: cancel_study
