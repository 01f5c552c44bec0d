---
# The steps are in ../base.yml, and the hosts and study in inventory.yml.
scenario:
  name: default
