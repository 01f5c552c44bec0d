---
# Installs all that the study needs, and measures nothing.
- name: Provision
  ansible.builtin.import_playbook: steps/provision.yml
  vars:
    study_purpose: provision

- name: Conclude
  ansible.builtin.import_playbook: steps/conclude.yml
  vars:
    study_steps: [preflight, fetch_models, build_subsets]
