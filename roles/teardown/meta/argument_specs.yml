---
argument_specs:
  main:
    short_description: Remove what was created, keeping results and models unless asked
    options: {}
