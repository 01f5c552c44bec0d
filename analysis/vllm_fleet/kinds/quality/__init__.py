"""The quality checks: the agent asks a running server, and stores its answers. The report concludes."""
