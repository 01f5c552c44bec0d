---
# Intel's recipe for Xeon with AMX, with its offline batch limits. Sizing gives each NUMA node a rank.
fleet_study: xeon-offline
fleet_dtype: bfloat16
fleet_kv_cache_gib: 40
fleet_reserved_cpus: 1
fleet_max_num_batched_tokens: 4096
fleet_max_num_seqs: 256
fleet_models:
  qwen3-4b-w8a8:
    id: RedHatAI/Qwen3-4B-Instruct-2507-quantized.w8a8
    family: qwen3-4b
fleet_workloads:
  batch:
    kind: throughput
    input_tokens: 128
    output_tokens: 128
    burst: [10, 50, 100, 200, 500]
    warmups: 5
  # The batch of 100 above is the 128-token point of both length sweeps.
  inputs:
    kind: throughput
    input_tokens: [64, 256, 512]
    output_tokens: 128
    burst: 100
    warmups: 5
  outputs:
    kind: throughput
    input_tokens: 128
    output_tokens: [64, 256, 512]
    burst: 100
    warmups: 5
