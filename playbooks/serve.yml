---
# Leaves the chosen servers running. All hosts are checked and provisioned before any server changes.
- name: Provision
  ansible.builtin.import_playbook: steps/provision.yml
  vars:
    study_purpose: serve

- name: Check that every host is ready
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Stop if a host could not be provisioned
      fleet:
        step: conclude
        steps: [fetch_models]

- name: Roll the change through the hosts
  hosts: all
  gather_facts: false
  become: true
  serial: "{{ hostvars[ansible_play_hosts_all[0]].checked.serve_batch | default(1) }}"
  any_errors_fatal: true
  roles:
    - serving
