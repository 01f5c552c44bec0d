---
- name: Check the variables
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the fleet_ variables
      fleet:
        step: check_variables
        purpose: "{{ study_purpose | default(omit) }}"
      register: checked
