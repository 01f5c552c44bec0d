---
- name: Create the service account
  ansible.builtin.user:
    name: "{{ host_plan.user }}"
    # Teardown knows by this comment that the account is ours.
    comment: vllm-fleet service account
    system: true
    home: "{{ host_plan.paths.home }}"
    create_home: false
    shell: /usr/sbin/nologin
  when: host_lacks.account

- name: Create the folders
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    owner: "{{ host_plan.user if item.writable and host_plan.systemd else omit }}"
    mode: "0755"
  loop: "{{ host_lacks.folders }}"
  loop_control:
    label: "{{ item.path }}"

- name: Gather the secrets
  fleet:
    step: secrets_file
    purpose: "{{ study_purpose }}"
  register: account_secrets
  no_log: true

- name: Store the secrets
  ansible.builtin.copy:
    content: "{{ account_secrets.content }}"
    dest: "{{ host_plan.paths.secrets }}"
    mode: "0600"
  no_log: true
  diff: false
