---
- name: Build the prompt subsets
  fleet:
    step: build_subsets
  register: subsets_prepared
