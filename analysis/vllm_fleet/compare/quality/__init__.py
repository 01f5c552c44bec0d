"""Whether a server still answers as its reference does. docs/quality.md has the method, and justifies the limits."""
