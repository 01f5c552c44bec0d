---
argument_specs:
  main:
    short_description: Build the prompt subsets
    options: {}
