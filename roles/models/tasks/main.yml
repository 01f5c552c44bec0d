---
- name: Download the models
  fleet:
    step: fetch_models
    purpose: "{{ study_purpose }}"
    plan: "{{ host_plan }}"
    missing: "{{ host_lacks }}"
  register: models_prepared
