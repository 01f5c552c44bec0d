---
# The study of `vllm-fleet demo`: two server settings by two concurrencies. Small enough to show the flow, not to judge a CPU.
all:
  vars:
    fleet_supervisor: process
    # Both servers stay up, and take three short turns each at each load.
    fleet_restart: repeat
    fleet_slices: 3
    fleet_enforce_eager: true
    # This holds the model's whole context, and leaves the rest of the memory to your other programs.
    fleet_kv_cache_gib: 1
    fleet_models:
      smollm2:
        id: HuggingFaceTB/SmolLM2-135M-Instruct
    fleet_variants:
      float32: {dtype: float32}
      bfloat16: {dtype: bfloat16}
    fleet_workloads:
      chat:
        dataset: sharegpt
        source: "{{ demo_prompts }}"
        prompt_tokens: 30-90
        prompts: 8
        output_tokens: 10
        warmups: 1
        concurrency: [2, 4]
