"""The comparison of models across several datasets."""
