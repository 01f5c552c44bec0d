---
- name: Download the models
  fleet:
    step: agent
    command: models
    checksums: "{{ preflight.plan.missing.models }}"
  register: models_prepared
