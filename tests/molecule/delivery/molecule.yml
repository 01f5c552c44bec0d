---
# How software reaches a host: through the controller, or as an image. The tests start the playbooks.
scenario:
  name: delivery
  test_sequence:
    - create
    - verify
    - destroy
