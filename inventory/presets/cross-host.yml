---
# One dense model in BF16 and W8A8, which Arm and x86 hosts can all run, so that their figures can be compared.
# Server settings are sized for each host.
fleet_study: cross-host
fleet_repeats: 3
fleet_restart: repeat
fleet_quality: true
fleet_models:
  qwen3-4b-bf16:
    id: Qwen/Qwen3-4B-Instruct-2507
    family: qwen3-4b
  qwen3-4b-w8a8:
    id: RedHatAI/Qwen3-4B-Instruct-2507-quantized.w8a8
    family: qwen3-4b
fleet_workloads:
  chat:
    input_tokens: 512
    output_tokens: 128
    prompts: 64
    concurrency: [4, 16, 32]
