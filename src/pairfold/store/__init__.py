"""The run directory and its format migrations. Start at `run_directory.py`."""
