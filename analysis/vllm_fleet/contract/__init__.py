"""Everything that crosses a border: between stages, between the controller and a host, or into a stored file.

The agent imports this on hosts, so it needs only the standard library of Python 3.10.
"""
