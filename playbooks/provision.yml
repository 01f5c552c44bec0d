---
# Installs all that the study needs, and measures nothing.
- name: Provision
  ansible.builtin.import_playbook: steps/provision.yml

- name: Conclude
  ansible.builtin.import_playbook: steps/verdict.yml
