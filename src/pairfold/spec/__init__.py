"""The typed, frozen settings of a run and its models. Start at `run.py`."""
