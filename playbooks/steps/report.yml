---
- name: Report
  hosts: all
  gather_facts: false
  tasks:
    # Part of a play over the fleet, because -l would skip a play on localhost.
    - name: Write the report
      fleet:
        step: report
      run_once: true # noqa: run-once[task]
