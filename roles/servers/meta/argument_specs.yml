---
argument_specs:
  main:
    short_description: Write a unit and an environment file for each server
    options:
      host_plan:
        description: The plan that preflight made for this host.
        type: dict
        required: true
