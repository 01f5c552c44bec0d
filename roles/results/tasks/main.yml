---
- name: Collect the runs
  fleet:
    step: collect
    wait: "{{ results_wait }}"
  register: results_collected
