"""The files that `serve` writes on the controller, for the balancer and the monitoring in front of the hosts."""
