---
# As site.yml, without the report.
- name: Provision, bench and collect
  ansible.builtin.import_playbook: steps/bench.yml

- name: Conclude
  ansible.builtin.import_playbook: steps/verdict.yml
