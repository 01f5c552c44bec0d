---
- name: Variables
  ansible.builtin.import_playbook: variables.yml
  vars:
    study_runs: true

- name: Preflight
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  tasks:
    - name: Read the host and size its servers
      fleet:
        step: preflight
        record: "{{ study_launch | default(false) }}"
      register: preflight

    - name: List the problems of all hosts
      fleet:
        step: list_problems
      run_once: true # noqa: run-once[task]
