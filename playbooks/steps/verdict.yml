---
- name: Conclude
  hosts: all
  gather_facts: false
  tasks:
    - name: Fail where something went wrong
      fleet:
        step: verdict
        outcomes:
          - problems: "{{ preflight.problems | default([]) }}"
          - "{{ gave_up | default({}) }}"
          - "{{ models_prepared | default({}) }}"
          - "{{ subsets_prepared | default({}) }}"
          - "{{ results_collected | default({}) }}"
