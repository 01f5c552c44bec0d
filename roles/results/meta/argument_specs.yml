---
argument_specs:
  main:
    short_description: Bring finished runs to the controller
    options:
      results_wait:
        description: Follow the study until it ends.
        type: bool
        default: false
