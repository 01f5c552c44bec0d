---
- name: Conclude
  hosts: all
  gather_facts: false
  tasks:
    - name: Fail where something went wrong
      fleet:
        step: conclude
        steps: "{{ study_steps }}"
