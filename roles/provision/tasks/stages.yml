---
# Each host_step is the file of that name in host/steps/. It visits the host only if preflight found work for it.
- name: Install the software
  module_defaults:
    vllm_fleet.cpu.host_step:
      work: "{{ provision_preflight.work }}"
  block:
    - name: The service account, its folders and the secrets
      ansible.builtin.import_tasks: account.yml
      tags: [provision, account]

    # They may take longer than the claim lasts. Whatever follows checks the claim before it writes.
    - name: OS packages
      ansible.builtin.import_tasks: packages.yml
      tags: [provision, packages]

    - name: Install the host program
      vllm_fleet.cpu.host_step: {name: program}
      tags: [provision, agent]

    - name: Copy files from the controller
      vllm_fleet.cpu.host_step: {name: uploads}
      tags: [provision, builds]

    - name: Create the Python venv
      vllm_fleet.cpu.host_step: {name: venv}
      tags: [provision, builds]

    - name: Install the vLLM wheel and prove that it works
      vllm_fleet.cpu.host_step: {name: wheel}
      tags: [provision, builds]

    - name: Ask each build whether it can run its servers
      vllm_fleet.cpu.host_step: {name: questions}
      tags: [provision, builds]

- name: Plan again with what each build has answered
  vllm_fleet.cpu.preflight:
    purpose: "{{ vllm_fleet_study.purpose }}"
    stages: "{{ vllm_fleet_study.stages }}"
    earlier: "{{ provision_preflight }}"
  register: provision_asked
  when: "'questions' in provision_preflight.work.steps"
  tags: [always]

- name: Prepare what the remaining servers need
  vars:
    provision_latest: "{{ provision_preflight if provision_asked is skipped else provision_asked }}"
  module_defaults:
    vllm_fleet.cpu.host_step:
      work: "{{ provision_latest.work }}"
  block:
    - name: Download the models
      vllm_fleet.cpu.host_step: {name: models}
      tags: [provision, models]

    - name: Install the quantizer in a venv of its own
      vllm_fleet.cpu.host_step: {name: quantizer}
      tags: [provision, models]

    - name: Calibrate the models that are to be quantized
      vllm_fleet.cpu.host_step: {name: calibrations}
      tags: [provision, models]

    - name: Make their checkpoints
      vllm_fleet.cpu.host_step: {name: checkpoints}
      tags: [provision, models]

    - name: Build the prompt subsets
      vllm_fleet.cpu.host_step: {name: subsets}
      tags: [provision, subsets]

    - name: Complete the plan with what the host has installed and counted
      vllm_fleet.cpu.preflight:
        purpose: "{{ vllm_fleet_study.purpose }}"
        stages: "{{ vllm_fleet_study.stages }}"
        earlier: "{{ provision_latest }}"
      register: provision_final
      tags: [always]

- name: The plan, the units and each server's KV-cache environment
  ansible.builtin.import_tasks: files.yml
