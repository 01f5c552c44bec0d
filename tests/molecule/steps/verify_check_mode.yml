---
- name: Verify that check mode changed nothing
  ansible.builtin.import_playbook: verify.yml
  vars:
    test_path: tests/molecule/steps/test_check_mode.py
