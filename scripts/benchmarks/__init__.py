"""The suites of `scripts/benchmark.py`. Each has a `run_suite` function that prints Markdown tables."""
