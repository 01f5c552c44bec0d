---
# The importer sets study_purpose: provision, bench or serve.
- name: Variables
  ansible.builtin.import_playbook: variables.yml

- name: Preflight
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  tasks:
    - name: Read the host and size its servers
      fleet:
        step: preflight
        purpose: "{{ study_purpose }}"
      register: preflight
      when: not checked.stops_serving

    - name: List the problems of all hosts
      fleet:
        step: list_problems
        purpose: "{{ study_purpose }}"
      when: not checked.stops_serving
      run_once: true # noqa: run-once[task]
