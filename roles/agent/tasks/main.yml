---
- name: Copy the agent
  ansible.builtin.copy:
    src: "{{ builds_completed.agent_archive }}"
    dest: "{{ host_plan.paths.agent_archive }}"
    mode: "0644"
  diff: false

- name: Write the agent's command
  ansible.builtin.template:
    src: "{{ role_path | dirname | dirname }}/templates/agent.sh.j2"
    dest: "{{ host_plan.paths.agent }}"
    mode: "0755"

- name: Write the plan
  ansible.builtin.copy:
    content: "{{ builds_completed.plan_json }}"
    dest: "{{ builds_completed.plan_file }}"
    mode: "0644"
  diff: false

- name: Write the agent's unit
  ansible.builtin.template:
    src: "{{ role_path | dirname | dirname }}/templates/agent.service.j2"
    dest: "{{ host_plan.paths.agent_unit }}"
    mode: "0644"
  when: host_plan.systemd
