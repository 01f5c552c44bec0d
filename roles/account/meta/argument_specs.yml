---
argument_specs:
  main:
    short_description: Create the service account, its folders and the secrets file
    options:
      host_plan:
        description: The plan that preflight made for this host.
        type: dict
        required: true
      host_lacks:
        description: What the host does not have yet.
        type: dict
        required: true
