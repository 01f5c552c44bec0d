"""Real systemd hosts on this machine: Debian 13 under systemd-nspawn, reached over SSH as a sudo user."""
