---
# What all scenarios share. Start them with `python -m tests.molecule`, which sets FLEET_TEST_LAB.
prerun: false
dependency:
  name: galaxy
  enabled: false
ansible:
  env:
    ANSIBLE_CONFIG: ${MOLECULE_PROJECT_DIRECTORY}/ansible.cfg
  executor:
    args:
      ansible_playbook:
        - --inventory=${FLEET_TEST_LAB}/inventory
        - --limit=measured
  playbooks:
    create: ../steps/create.yml
    converge: ${MOLECULE_PROJECT_DIRECTORY}/site.yml
    verify: ../steps/verify.yml
    destroy: ../steps/destroy.yml
scenario:
  test_sequence:
    - create
    - check
    - verify ../steps/verify_check_mode.yml
    - converge
    - idempotence
    - verify
    - destroy
