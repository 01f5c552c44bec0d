"""The controller's side of a study: what the Ansible plugins call."""
