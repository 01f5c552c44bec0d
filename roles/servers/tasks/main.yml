---
# The agent starts and stops these units, and reloads systemd before it does.
- name: Write the servers' environment files
  ansible.builtin.template:
    src: "{{ role_path | dirname | dirname }}/templates/server.env.j2"
    dest: "{{ server.env_file }}"
    mode: "0644"
  loop: "{{ host_plan.units.values() | list }}"
  loop_control:
    loop_var: server
    label: "{{ server.name }}"
  when: host_plan.systemd

- name: Write the servers' units
  ansible.builtin.template:
    src: "{{ role_path | dirname | dirname }}/templates/{{ builds_completed.unit_template }}"
    dest: "{{ server.unit_file }}"
    mode: "0644"
  loop: "{{ host_plan.units.values() | list }}"
  loop_control:
    loop_var: server
    label: "{{ server.name }}"
  when: host_plan.systemd
