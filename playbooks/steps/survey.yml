---
# What a search needs to know before its first round. Changes nothing.
- name: Variables
  ansible.builtin.import_playbook: variables.yml
  vars:
    study_purpose: provision

- name: Survey
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  tasks:
    - name: Read the host
      fleet:
        step: survey
        folder: "{{ survey_folder }}"
