"""Metrics, decision thresholds, the paired test and the verdict. Uses only numpy and scipy; see docs/method.md."""
