"""What every exported optimizer promises. A new one joins by adding a line to `registry.py`."""
