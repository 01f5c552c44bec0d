"""vLLM's defaults for a server on a CPU."""

# In one step. vLLM multiplies both by the tensor-parallel size.
STEP_TOKENS = 2048
STEP_REQUESTS = 128

BLOCK_TOKENS = 128  # In a block of the cache.
