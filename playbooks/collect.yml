---
# Fetches the runs that have finished so far, and rebuilds the report.
- name: Variables
  ansible.builtin.import_playbook: steps/variables.yml

- name: Collect
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  roles:
    - results

- name: Report
  ansible.builtin.import_playbook: steps/report.yml

- name: Conclude
  ansible.builtin.import_playbook: steps/conclude.yml
  vars:
    study_steps: [collect]
