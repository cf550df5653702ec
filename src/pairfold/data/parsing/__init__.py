"""Raw columns to typed columns, and the schema that records how. Start at `schema.py`."""
