---
argument_specs:
  main:
    short_description: Download the models and their vocabularies
    options: {}
