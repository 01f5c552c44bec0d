---
# What `decide` needs to know before it makes a study of its own. Touches no host.
- name: Variables
  ansible.builtin.import_playbook: variables.yml
  vars:
    vllm_fleet_stages: [bench]

- name: Read
  hosts: "{{ hostvars.localhost.vllm_fleet_group | default('vllm_fleet_none') }}"
  gather_facts: false
  become: false
  tasks:
    - name: Hand the variables over
      vllm_fleet.cpu.read_variables:
        folder: "{{ survey_folder }}"
