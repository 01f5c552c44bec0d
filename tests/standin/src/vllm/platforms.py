import torch


class CpuPlatform:
    device_type = "cpu"

    def is_cpu(self):
        return True

    def import_kernels(self):
        # As in vLLM, the operator exists only after this call.
        torch.ops._C.init_cpu_memory_env = lambda nodes: None


current_platform = CpuPlatform()
