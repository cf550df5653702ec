"""Multichannel sequences of unequal length, from a long table or a `.ts` file. Start at `load.py`."""
