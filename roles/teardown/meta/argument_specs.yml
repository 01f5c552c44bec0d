---
# Written by `make docs`, from the schema in vllm_fleet/study.
argument_specs:
  main:
    short_description: Remove what vllm-fleet put on a host, except results and models
    description:
      - Fails, and changes nothing, if it would stop a served model or a study, or delete a run's only copy, unasked.
      - Sets C(teardown_result), with C(units), C(folders) and C(accounts).
    options:
      fleet_preset:
        description:
          - Start from C(cross-host), C(arm-moe), C(xeon-online), C(xeon-offline) or C(rag).
        type: raw
      fleet_results_dir:
        description:
          - Where the controller keeps studies.
        type: raw
        default: results
      fleet_supervisor:
        description:
          - C(process) needs neither systemd nor root, and installs no OS packages.
        type: str
        choices:
          - systemd
          - process
        default: systemd
      fleet_root:
        description:
          - 'Our folder on the host: C(/opt/vllm-fleet), or C(~/.vllm-fleet) with C(process).'
        type: raw
      fleet_user:
        description:
          - The service account.
        type: raw
        default: vllm-fleet
      fleet_remove_results:
        description:
          - Let teardown delete the host's copy of the results too.
        type: bool
        default: false
      fleet_remove_models:
        description:
          - Let teardown delete downloaded models too.
        type: bool
        default: false
      fleet_stop_running:
        description:
          - Let teardown stop served models and a running study.
        type: bool
        default: false
      fleet_remove_uncollected:
        description:
          - With C(fleet_remove_results), let teardown delete runs that were not collected here.
        type: bool
        default: false
