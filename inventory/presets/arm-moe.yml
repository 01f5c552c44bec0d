---
# Arm's recipe for mixture-of-experts models, written for a 96-core Neoverse-V2 with 185 GiB.
fleet_study: arm-moe
fleet_kv_cache_gib: 64
fleet_models:
  gemma4-bf16:
    id: google/gemma-4-26B-A4B-it
    family: gemma4
  gpt-oss-bf16:
    id: unsloth/gpt-oss-20b-BF16
    family: gpt-oss
  qwen3-bf16:
    id: Qwen/Qwen3-30B-A3B-Thinking-2507
    family: qwen3
  qwen3-w8a8:
    id: RedHatAI/Qwen3-30B-A3B-Thinking-2507-quantized.w8a8
    family: qwen3
fleet_workloads:
  sharegpt:
    dataset: sharegpt
    prompt_tokens: 460-580
    subset_size: 256
    prompts: 128
    output_tokens: 512
    natural_stop: true
    concurrency: [4, 8, 16, 32]
    warmups: 5
    temperature: 0
    top_p: 1
    top_k: 1
