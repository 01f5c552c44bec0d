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
        serving: "{{ study_serving | default(false) }}"
      register: preflight
      when: not checked.stops_serving

    - name: List the problems of all hosts
      fleet:
        step: list_problems
        all_or_nothing: "{{ study_serving | default(false) }}"
      when: not checked.stops_serving
      run_once: true # noqa: run-once[task]
