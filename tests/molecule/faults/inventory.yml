---
measured:
  hosts:
    alpha:
    beta:
      fleet_stall_timeout: 12
    dead:
  vars:
    fleet_vllm_source: "{{ lab_standin }}"
    fleet_vllm_sha256: "{{ lab_standin_sha256 }}"
    fleet_kv_cache_gib: 1
    fleet_models:
      tiny: {id: "{{ lab_model }}"}
    # A run lasts about three seconds, and only its measured part has two requests in flight.
    fleet_extra_env: {STANDIN_TOKEN_MS: 20}
    fleet_workloads:
      steady:
        input_tokens: 32
        output_tokens: 32
        prompts: 8
        concurrency: 2
        warmups: 0
