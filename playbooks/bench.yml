---
# As site.yml, without the report.
- name: Provision, bench and collect
  ansible.builtin.import_playbook: steps/bench.yml

- name: Conclude
  ansible.builtin.import_playbook: steps/conclude.yml
  vars:
    study_steps: [preflight, fetch_models, build_subsets, launch_study, collect]
