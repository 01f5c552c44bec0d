---
# Put your hosts here, or name any other Ansible inventory with -i. The variables are in docs/variables.md.
# Each group starts with its vendor's recipe, and those share no model. To compare Arm with x86, give both groups
# `fleet_preset: cross-host`, or run `ansible-playbook site.yml -e fleet_preset=cross-host`.
arm_hosts:
  hosts:
  # graviton4:
  #   ansible_host: 192.0.2.10
  #   ansible_user: ubuntu
  #   fleet_price_per_hour: 3.83
  vars:
    fleet_preset: arm-moe
    # fleet_preset: cross-host
    # Change one value, or add or remove a model; the rest of the preset stays.
    # fleet_kv_cache_gib: auto
    # fleet_models:
    #   granite: {id: ibm-granite/granite-3.1-1b-a400m-instruct}
    #   gemma4-bf16: null

xeon_hosts:
  hosts:
  # granite-rapids:
  #   ansible_host: 192.0.2.20
  #   ansible_user: ubuntu
  vars:
    fleet_preset: xeon-online
    # fleet_preset: cross-host
