---
# A fault has to strike while the controller runs, so the tests start site.yml themselves.
scenario:
  name: faults
  test_sequence:
    - create
    - verify
    - destroy
