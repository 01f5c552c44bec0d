---
measured:
  hosts:
    fast:
      lab_bare: true
      fleet_extra_env: {STANDIN_TOKEN_MS: 2}
    slow:
      fleet_extra_env: {STANDIN_TOKEN_MS: 20}
  vars:
    fleet_study: pair
    fleet_vllm_source: "{{ lab_standin }}"
    fleet_vllm_sha256: "{{ lab_standin_sha256 }}"
    fleet_kv_cache_gib: 1
    fleet_models:
      tiny: {id: "{{ lab_model }}"}
    fleet_repeats: 2
    fleet_workloads:
      chat:
        dataset: sharegpt
        source: "{{ lab_sharegpt }}"
        prompt_tokens: 200-400
        output_tokens: 16
        prompts: 8
        concurrency: [2, 4]
      random:
        input_tokens: 300
        output_tokens: 8
        prompts: 8
        burst: 6
        rate: 20

outside:
  hosts:
    bystander:
  vars:
    fleet_preset: arm-moe
