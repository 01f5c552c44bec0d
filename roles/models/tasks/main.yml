---
- name: Download the models
  fleet:
    step: agent
    command: models
  register: models_prepared
