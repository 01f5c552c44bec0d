---
# Reads the hosts, sizes their servers and lists all problems. Changes nothing.
- name: Preflight
  ansible.builtin.import_playbook: steps/preflight.yml
  vars:
    study_purpose: provision

- name: Conclude
  ansible.builtin.import_playbook: steps/conclude.yml
  vars:
    study_steps: [preflight]
