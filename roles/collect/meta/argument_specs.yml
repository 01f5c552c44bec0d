---
# Written by `make docs`, from the schema in vllm_fleet/study.
argument_specs:
  main:
    short_description: Fetch the runs that a host has finished so far, and write the report
    description:
      - Sets C(collect_result), with C(state), C(problems), and C(folder), C(host_folder) and C(report).
    options:
      fleet_preset:
        description:
          - Start from C(cross-host), C(arm-moe), C(xeon-online), C(xeon-offline) or C(rag).
        type: raw
      fleet_suite:
        description:
          - In place of a preset, a C(serving-tests-*.json) of vLLM's.
        type: raw
      fleet_study:
        description:
          - The study's name. Running the same name again resumes it.
        type: raw
        default: default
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
      fleet_baseline:
        description:
          - What the report compares against.
        type: raw
      fleet_slo:
        description:
          - Such as C(ttft:p95<3s,tpot:p95<100ms).
        type: raw
      fleet_price_per_hour:
        description:
          - This host's price, for the report's cost table.
        type: raw
      fleet_currency:
        description:
          - That of the price, such as C(EUR) or C($).
        type: raw
      fleet_target_rate:
        description:
          - The peak to count hosts for, in requests a second. By default, that of a log with times.
        type: raw
