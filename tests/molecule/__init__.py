"""Molecule scenarios on systemd hosts. Each folder with a molecule.yml is one."""
