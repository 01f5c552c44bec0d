---
- name: Swap the servers in, check a completion, and restore the old ones on failure
  fleet:
    step: swap_servers
