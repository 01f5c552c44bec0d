---
- name: Launch the study
  fleet:
    step: agent
    command: launch
