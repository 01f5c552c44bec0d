---
measured:
  hosts:
    first:
    second:
  vars:
    fleet_vllm_source: "{{ lab_standin }}"
    fleet_vllm_sha256: "{{ lab_standin_sha256 }}"
    fleet_kv_cache_gib: 1
    fleet_max_model_len: 4096
    # Twice what the balancer needs to notice a change.
    fleet_drain_notice: 4
    fleet_settle_time: 4
    fleet_extra_env: {STANDIN_TOKEN_MS: 40}
    fleet_slo: "ttft:p90<9s,tpot:p90<900ms"
    fleet_target_rate: 1.5
    fleet_models:
      tiny: {id: "{{ lab_model }}", served_name: tiny}
    fleet_workloads:
      steady: {input_tokens: 32, output_tokens: 32, prompts: 8, concurrency: 2, warmups: 0}
