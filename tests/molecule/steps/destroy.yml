---
- name: Destroy the scenario's hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the lab's destroy step
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, tests.molecule.scenario, destroy]
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
