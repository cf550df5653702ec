"""Files and in-memory containers to a raw table. Start at `readers.py`."""
