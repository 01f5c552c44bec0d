"""A fast stand-in for vLLM (in src/), and the wheel, model and dataset that tests give the product."""
