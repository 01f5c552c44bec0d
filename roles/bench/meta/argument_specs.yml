---
argument_specs:
  main:
    short_description: Launch the runs that are still missing
    options: {}
