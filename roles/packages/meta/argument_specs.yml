---
argument_specs:
  main:
    short_description: Install the OS packages that vLLM needs
    options:
      host_plan:
        description: The plan that preflight made for this host.
        type: dict
        required: true
      host_lacks:
        description: What the host does not have yet.
        type: dict
        required: true
