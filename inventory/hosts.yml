---
# Put your hosts here, or name any other Ansible inventory with -i. The variables are in docs/variables.md.
arm_hosts:
  hosts:
  # graviton4:
  #   ansible_host: 192.0.2.10
  #   ansible_user: ubuntu
  #   fleet_price_per_hour: 3.83
  vars:
    fleet_preset: arm-moe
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
