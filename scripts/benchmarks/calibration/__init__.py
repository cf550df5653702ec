"""Measure the coverage of the intervals and the error rate of the verdict, on samples from known populations."""
