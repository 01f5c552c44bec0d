---
results_wait: false
