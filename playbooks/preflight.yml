---
# Reads the hosts, sizes their servers and lists all problems. Changes nothing.
- name: Preflight
  ansible.builtin.import_playbook: steps/preflight.yml

- name: Conclude
  ansible.builtin.import_playbook: steps/verdict.yml
