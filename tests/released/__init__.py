"""What a release offered still works, and what it stored still opens. `record.py` says how to add a release."""
