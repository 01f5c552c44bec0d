---
- name: Preflight
  ansible.builtin.import_playbook: preflight.yml

- name: Provision
  hosts: all
  gather_facts: false
  become: "{{ checked.systemd }}"
  # Launching is part of this play, so that no host waits for another's downloads.
  strategy: free # noqa: run-once[play]
  vars:
    # The builds role completes the plan with what it installed.
    host_plan: "{{ builds_completed.plan | default(preflight.assessment.plan) }}"
    host_lacks: "{{ preflight.assessment.missing }}"
  tasks:
    - name: Set the host up
      when: not checked.stops_serving and preflight.state == 'ready'
      block:
        - name: Claim the host
          fleet:
            step: claim
          register: claimed

        - name: Apply the roles
          when: claimed.ours
          block:
            - name: Role packages
              ansible.builtin.import_role:
                name: packages
            - name: Role account
              ansible.builtin.import_role:
                name: account
            - name: Role builds
              ansible.builtin.import_role:
                name: builds
            # The plan goes before the units: by it, the agent knows whose units are staged.
            - name: Role agent
              ansible.builtin.import_role:
                name: agent
            - name: Role servers
              ansible.builtin.import_role:
                name: servers
            - name: Role models
              ansible.builtin.import_role:
                name: models
            - name: Role subsets
              ansible.builtin.import_role:
                name: subsets
              when: study_purpose != 'serve'
            - name: Role bench
              ansible.builtin.import_role:
                name: bench
              when: study_purpose == 'bench'
      rescue:
        - name: Note why the host failed, and let the others go on
          fleet:
            step: give_up
            task: "{{ ansible_failed_task.name }}"
            result: "{{ ansible_failed_result }}"
            purpose: "{{ study_purpose }}"
          register: gave_up
      always:
        - name: Release the host
          fleet:
            step: release
