---
- name: Provision, bench and collect
  ansible.builtin.import_playbook: playbooks/steps/bench.yml

- name: Report
  ansible.builtin.import_playbook: playbooks/steps/report.yml

- name: Conclude
  ansible.builtin.import_playbook: playbooks/steps/conclude.yml
  vars:
    study_steps: [preflight, fetch_models, build_subsets, launch_study, collect]
