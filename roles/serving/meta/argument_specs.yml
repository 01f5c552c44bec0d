---
argument_specs:
  main:
    short_description: Make the staged servers the running ones
    options: {}
