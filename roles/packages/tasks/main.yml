---
- name: Install packages with apt
  ansible.builtin.apt:
    name: "{{ host_lacks.packages }}"
    update_cache: true
    install_recommends: false
    # A new cloud instance is often still running its own updates.
    lock_timeout: 600
  when: [host_lacks.packages | length > 0, host_plan.package_manager == 'apt', not ansible_check_mode]

- name: Install packages with dnf
  ansible.builtin.dnf:
    name: "{{ host_lacks.packages }}"
    install_weak_deps: false
    lock_timeout: 600
  when: [host_lacks.packages | length > 0, host_plan.package_manager == 'dnf', not ansible_check_mode]

# A bare host has no package lists, without which neither module can answer in check mode.
- name: Show the packages that would be installed
  ansible.builtin.debug:
    var: host_lacks.packages
  changed_when: true
  when: [host_lacks.packages | length > 0, ansible_check_mode]
