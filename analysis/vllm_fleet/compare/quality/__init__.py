"""Whether a server still answers as its reference does.

docs/internals/sizing-and-serving.md has the method, and justifies the limits.
"""
