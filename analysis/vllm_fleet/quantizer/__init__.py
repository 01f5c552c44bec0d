"""Makes an 8-bit checkpoint. It runs on a host, in the quantizer's own venv.

docs/internals/sizing-and-serving.md has the method.
"""
