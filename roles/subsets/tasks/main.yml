---
- name: Build the prompt subsets
  fleet:
    step: agent
    command: subsets
  register: subsets_prepared
