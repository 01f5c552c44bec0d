"""The playbooks on an emulated aarch64 host: `make test-arm`."""
