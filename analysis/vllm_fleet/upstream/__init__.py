"""What we know of vLLM itself: its versions, wheels, flags, counters and log lines."""
