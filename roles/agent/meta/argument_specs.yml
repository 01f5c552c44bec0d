---
argument_specs:
  main:
    short_description: Install the agent and the plan that it runs
    options:
      host_plan:
        description: The plan that preflight made for this host.
        type: dict
        required: true
