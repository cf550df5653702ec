"""Resolution of `auto` settings from the dataset. Start at `resolve.py`."""
