---
- name: Launch the study
  fleet:
    step: launch_study
  register: bench_launched
