---
- name: Provision, bench and collect
  ansible.builtin.import_playbook: playbooks/steps/bench.yml

- name: Report
  ansible.builtin.import_playbook: playbooks/steps/report.yml

- name: Conclude
  ansible.builtin.import_playbook: playbooks/steps/verdict.yml
